#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

// What llama.cpp makes of a file's tokens.
namespace tokengraft {

/// By llama.cpp's numbers.
enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// The score of a spare row in a Unigram vocabulary, where llama.cpp also matches those.
inline constexpr float kNeverMatched = -1e9;

/// The key that holds the id in a role, such as "pad".
std::string key_of_role(std::string_view role);

/// By role, the ids that llama.cpp takes for a kind of tokenizer, where the file names none.
std::map<std::string, std::int64_t> assumed_ids(const std::string& kind);

/// With such a `general.name`, added tokens swallow the spaces after them, and some must be there.
bool is_named_phi3(std::string_view name);

/// The commonest of the names at which llama.cpp stops, in every vocabulary and whatever the token's role.
bool stops_by_name(std::string_view token);

/// All those names. A few count only if the vocabulary's `added` tokens lack certain others.
bool stops_among(std::string_view token, const std::vector<AddedToken>& added);

}  // namespace tokengraft
