#pragma once

#include <cstdint>

#include "tokengraft/core/frozen_layers.h"

// The GPU's tuned versions of the ops that take each row alone. They mirror those of ops/cpu/token_kernels.h.

namespace tokengraft {

/// Their gate. `part` is the width of any parts that the op cuts a row into.
bool suits_gpu_kernels(Ops ops, const at::Tensor& x, std::int64_t part = 0);

LinearInput gpu_rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);
LinearInput gpu_swiglu(const at::Tensor& x);
at::Tensor gpu_rope(const at::Tensor& x, const at::Tensor& cosines, const at::Tensor& sines);

/// See `detail::softmax_loss`. It needs only `gpu::has_kernels`, and rows whose elements lie together.
at::Tensor gpu_softmax_loss(const at::Tensor& logits, const at::Tensor& targets, bool differentiate);

/// A weight's values, in the dtype of `like`.
at::Tensor gpu_matrix(const Weight& weight, const at::Tensor& like);

}  // namespace tokengraft
