#pragma once

#include "ops/linear.h"

// Products on a GPU. Neither records a gradient.

namespace tokengraft {

/// In bf16, the result's rows may have gaps between them.
at::Tensor gpu_linear(const at::Tensor& x, const LinearWeights& weights);
at::Tensor gpu_linear_gradient(const at::Tensor& gradient, const LinearWeights& weights);

}  // namespace tokengraft
