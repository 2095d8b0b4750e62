#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

/// For each id, the bytes that it stands for. Empty for a special token, and where there is no token.
std::vector<std::string> token_bytes(const TokenizerSpec& spec);

/// For each id of two vocabularies, the token that both have and that it begins with, as an id of the first; or -1.
struct SharedBeginnings {
  std::vector<std::int64_t> first;
  std::vector<std::int64_t> second;
};

/// A token that the other tokenizer lacks begins as the first piece does that the other cuts it into. Special tokens
/// have no beginning. There is an entry for each row.
SharedBeginnings shared_beginnings(const TokenizerSpec& first, std::int64_t first_rows, const TokenizerSpec& second,
                                   std::int64_t second_rows);

}  // namespace tokengraft
