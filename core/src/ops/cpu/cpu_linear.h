#pragma once

#include <ATen/core/Tensor.h>

// Products with frozen weights W: matrices [out, in], taken as one stacked matrix, in any float dtype.
// Results have the first argument's dtype. Neither is differentiable.
namespace tokengraft {

/// input W^T: [T, in] to [T, out].
at::Tensor cpu_linear(const at::Tensor& input, at::TensorList weights);

/// input W: [T, out] to [T, in].
at::Tensor cpu_linear_gradient(const at::Tensor& input, at::TensorList weights);

}  // namespace tokengraft
