#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tokengraft/surgery/add_tokens.h"

namespace tokengraft {

/// A level has a letter, and the last letter is left for collisions.
inline constexpr std::int64_t kMostCodeLevels = 25;

/// "a" for level 0.
std::string level_name(std::int64_t level);

/// "<a_12>"
std::string code_token(std::int64_t level, std::int64_t number);

/// Throws unless `codes` has the shapes and types that it should, and a finite centroid for each number.
void require_valid_codes(const Codes& codes);

/// F32, a row for each of `codes.tokens()`. Only their distances matter: a level's tokens lie as its centroids do, all
/// levels spread equally far, and each lies apart from the others. Those that number collisions lie at random.
at::Tensor code_layout(const Codes& codes, std::uint64_t seed);

}  // namespace tokengraft
