#pragma once

#include <ATen/core/Tensor.h>

// For steps that write their own backward: call them without gradients, on matrices of one dtype. They are faster than
// the BLAS where one side is thin, as LoRA's are.

namespace tokengraft::detail {

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b);
void matmul_into(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b);
void add_matmul(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b);

/// at::linear, gradients included, except that it follows a ProductChoice.
at::Tensor chosen_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias = {});

}  // namespace tokengraft::detail
