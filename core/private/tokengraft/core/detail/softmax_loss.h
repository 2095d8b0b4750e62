#pragma once

#include "tokengraft/core/frozen_layers.h"

namespace tokengraft::detail {

/// Writes over `logits` [n, V], or over a copy in f32 if they are narrower.
at::Tensor log_softmax_in_place(const at::Tensor& logits);

/// The cross-entropy [n] of `logits` with `targets` [n], in at least f32. It uses the logits up. With `differentiate`,
/// they become each loss's gradient by them.
at::Tensor softmax_loss(at::Tensor& logits, const at::Tensor& targets, bool differentiate, Ops ops);

}  // namespace tokengraft::detail
