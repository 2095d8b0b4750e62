#pragma once

#include "tokengraft/core/sentence_vectors.h"

namespace tokengraft {

inline constexpr double kContrastiveScale = 20;

/// sentence-transformers' MultipleNegativesRankingLoss: the mean cross-entropy of choosing candidate i for anchor i, by
/// their cosines times `scale`. The candidates are each anchor's positive, in order, and then any negatives.
at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale = kContrastiveScale);

}  // namespace tokengraft
