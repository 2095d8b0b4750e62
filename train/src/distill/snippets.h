#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/train/distill.h"

namespace tokengraft {

/// A snippet may have this many times its length in old tokens.
inline constexpr std::int64_t kMostGrowth = 8;

/// A stretch of text under two tokenizers.
struct Snippet {
  std::vector<std::int64_t> old_ids;
  std::vector<std::int64_t> new_ids;
  /// Pairs of places at which both have read the same text, from the first new token on.
  std::vector<std::int64_t> old_places;
  std::vector<std::int64_t> new_places;
};

/// Snippets that hold the tokens `wanted`, chosen so that every token has one before any has many.
std::vector<Snippet> choose_snippets(const Corpus& corpus, const Tokenizer& before, const Tokenizer& after,
                                     const std::vector<std::int64_t>& wanted, const DistillOptions& options);

}  // namespace tokengraft
