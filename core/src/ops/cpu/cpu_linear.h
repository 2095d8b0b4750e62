#pragma once

#include <ATen/core/Tensor.h>

// Products with frozen weights W: matrices [out, in], taken as one stacked matrix, in any float dtype.
// Results have the first argument's dtype. Neither is differentiable.
namespace tokengraft {

/// input W^T + b: [T, in] to [T, out]. Each matrix has a bias, which may be undefined.
at::Tensor cpu_linear(const at::Tensor& input, at::TensorList weights, at::TensorList biases);

/// input W: [T, out] to [T, in].
at::Tensor cpu_linear_gradient(const at::Tensor& input, at::TensorList weights);

}  // namespace tokengraft
