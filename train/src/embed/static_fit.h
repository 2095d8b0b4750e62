#pragma once

#include "tokengraft/train/static_model.h"

#include "embed/fitting_texts.h"

namespace tokengraft {

/// F32 [width, dims]: the directions of most variance, each with its largest coordinate positive. Each is divided by
/// its variance to the power of `whitening`, so that a half would make them all equal.
at::Tensor principal_axes(const at::Tensor& covariance, std::int64_t dims, double whitening = 0);

/// F32 [ids, 1]: a / (a + p), where p is the id's frequency by Zipf's law.
inline constexpr double kZipfSmoothing = 1e-4;
at::Tensor rarity_weights(std::int64_t ids);

struct FittedRows {
  at::Tensor rows;  ///< F32 [ids, dims]
  StaticFit report;
};

/// The rows whose sum over each text points as its vector does, once the vectors are centred, reduced and partly
/// whitened. `text_vectors` has one for each line and then each probe, and `token_vectors` one for each token alone,
/// which its row stays near where the texts say little.
FittedRows fit_rows(const FittingTexts& texts, at::Tensor text_vectors, const at::Tensor& token_vectors,
                    std::int64_t dims);

}  // namespace tokengraft
