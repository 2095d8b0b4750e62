#pragma once

#include <cstdint>
#include <optional>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// The summed cross-entropy of `labels` [n] after the last hidden states `hidden` [n, d], for n of 1 or more.
/// Gradients are taken at once, chunk by chunk, so no logits are kept and none are computed twice.
at::Tensor head_loss(const Decoder& model, const at::Tensor& hidden, const at::Tensor& labels,
                     std::optional<std::uint64_t> dropout_seed);

}  // namespace tokengraft
