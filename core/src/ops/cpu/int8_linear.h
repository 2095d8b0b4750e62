#pragma once

#include "ops/linear.h"

// `linear` and its gradient through int8_product.h. Neither records a gradient.

namespace tokengraft {

/// For few tokens, rounding the weights would take longer than it saves.
bool suits_int8(const at::Tensor& x, const LinearWeights& weights);

at::Tensor int8_linear(const at::Tensor& x, const LinearWeights& weights);
at::Tensor int8_linear_gradient(const at::Tensor& gradient, const LinearWeights& weights);

}  // namespace tokengraft
