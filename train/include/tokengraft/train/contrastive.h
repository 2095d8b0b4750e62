#pragma once

#include "tokengraft/core/sentence_vectors.h"

namespace tokengraft {

inline constexpr double kContrastiveScale = 20;

/// sentence-transformers' MultipleNegativesRankingLoss: the mean cross-entropy of choosing candidate i for anchor i, by
/// their cosines times `scale`. The candidates are each anchor's positive, in order, and then any negatives.
at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale = kContrastiveScale);

/// sentence-transformers' CoSENTLoss, where pair i is row i of `first` and of `second`. With c their cosines times
/// `scale`, it is log(1 + the sum of exp(c[i] - c[j])), over all i and j with scores[i] < scores[j].
at::Tensor cosent_loss(const at::Tensor& first, const at::Tensor& second, const at::Tensor& scores,
                       double scale = kContrastiveScale);

}  // namespace tokengraft
