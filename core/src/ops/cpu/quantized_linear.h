#pragma once

#include "ops/linear.h"

// Products with matrices that are all quantised alike. They compute in f32, and do not quantise their input, so a
// token's result does not depend on how many tokens run with it, but for rounding.
namespace tokengraft {

/// input W^T + b: [T, in] to [T, out].
at::Tensor quantized_linear(const at::Tensor& input, const LinearWeights& weights);

/// input W: [T, out] to [T, in].
at::Tensor quantized_linear_gradient(const at::Tensor& input, const LinearWeights& weights);

}  // namespace tokengraft
