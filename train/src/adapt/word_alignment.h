#pragma once

#include "data/sentence_examples.h"

namespace tokengraft {

/// Which tokens of their sources the tokens of translations stand for.
struct TokenLinks {
  std::vector<std::int64_t> starts;   ///< Token t has the links from `starts[t]` to below `starts[t + 1]`.
  std::vector<std::int64_t> sources;  ///< For each link, the source's token.
  std::vector<float> shares;          ///< For each link, how many of that token one t stands for.
};

/// IBM's first model of translation, with fast_align's preference for like places in the two texts (Dyer, Chahuneau and
/// Smith 2013). Each of `pairs` is a translation and its source, with ids below `vocab_size`. Time and memory follow
/// the sum of the products of their lengths.
TokenLinks align_tokens(const std::vector<Sentences>& pairs, std::int64_t vocab_size);

}  // namespace tokengraft
