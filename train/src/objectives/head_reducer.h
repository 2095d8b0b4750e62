#pragma once

#include <functional>

#include "tokengraft/train/loss.h"

namespace tokengraft {

/// Given the logits [n, V] of a pass's labelled tokens from the `first` on, returns their losses [n], in at least f32.
/// It may write over the logits, or replace them. With `differentiate`, it must leave in their place each loss's
/// gradient by them.
using ChunkLoss = std::function<at::Tensor(at::Tensor& logits, std::int64_t first, bool differentiate)>;

/// Takes the head a chunk of tokens at a time. For a mean or a sum, gradients are taken at once, so no logits are kept
/// and none are computed twice.
at::Tensor reduce_over_head(const Pass& pass, const ChunkLoss& chunk_loss, Reduction reduction);

/// KL to what `teacher`'s head makes of `states` [n, d], which has one for each label.
ChunkLoss kl_to(std::shared_ptr<const Decoder> teacher, const PassOptions& pass, const at::Tensor& states,
                const KlOptions& options = {});

}  // namespace tokengraft
