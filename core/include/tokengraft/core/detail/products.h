#pragma once

#include <ATen/core/Tensor.h>

// Products of matrices of one dtype and matching shapes, for steps that write their own backward: call them without
// gradients. On the CPU they are faster than the BLAS where one side is thin, as LoRA's are.
namespace tokengraft::detail {

at::Tensor product(const at::Tensor& a, const at::Tensor& b);
void set_product(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b);
void add_product(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b);

}  // namespace tokengraft::detail
