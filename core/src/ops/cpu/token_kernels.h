#pragma once

#include <cstdint>

#include <ATen/ATen.h>

#include "tokengraft/core/frozen_layers.h"

// The tuned versions of the ops that take each token alone.

namespace tokengraft {

/// The gate of the f32 kernels.
inline bool suits_kernels(Ops ops, const at::Tensor& x) {
  return ops == Ops::tuned && x.is_cpu() && x.scalar_type() == at::kFloat && x.stride(-1) == 1;
}

/// Where LibTorch's operators would widen it anyway, it is faster to widen it once for the kernels.
inline bool widens_for_kernels(Ops ops, const at::Tensor& x) {
  return ops == Ops::tuned && x.is_cpu() && x.scalar_type() == at::kBFloat16;
}

// Each takes [T, d] or [T, heads, head_dim], and is differentiable in `x`.

/// The norm's weight and bias get no gradient.
LinearInput cpu_norm(const at::Tensor& x, const FrozenNorm& norm);
LinearInput cpu_gelu(const at::Tensor& x);
LinearInput cpu_swiglu(const at::Tensor& x);
at::Tensor cpu_rope(const at::Tensor& x, const at::Tensor& cosines, const at::Tensor& sines);

/// See detail::softmax_loss.
at::Tensor cpu_softmax_loss(const at::Tensor& logits, const at::Tensor& targets, bool differentiate);

}  // namespace tokengraft
