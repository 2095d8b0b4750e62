#pragma once

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/train/objective.h"

namespace tokengraft {

inline constexpr double kContrastiveScale = 20;

/// sentence-transformers' MultipleNegativesRankingLoss: the mean cross-entropy of choosing candidate i for anchor i, by
/// their cosines times `scale`. The candidates are each anchor's positive, in order, and then any negatives.
at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale = kContrastiveScale);

/// That loss on a Batch of pairs. An anchor's negatives are the other candidates, less copies of its own text and of
/// any positive that the batch gives that text. See `sentence_vectors` for `chunk_tokens`.
LossTerm contrastive_term(const SentenceHead& head, std::int64_t chunk_tokens = kDefaultChunkTokens);

/// The same, where anchors are pooled in another way than candidates, as when each leaves out a prompt of its own.
LossTerm contrastive_term(const SentenceHead& anchor_head, const SentenceHead& candidate_head,
                          std::int64_t chunk_tokens = kDefaultChunkTokens);

/// How far each anchor's vector is from the one that its positive has without the adapter: half the squared distance
/// over the latter's squared length, which for unit vectors is 1 less the cosine.
LossTerm vector_matching_term(const SentenceHead& head, std::int64_t chunk_tokens = kDefaultChunkTokens);

}  // namespace tokengraft
