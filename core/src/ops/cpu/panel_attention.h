#pragma once

#include <cstdint>
#include <span>

#include "tokengraft/core/decoder_config.h"

#include "ops/attention.h"

namespace tokengraft {

/// `attend` without shared keys, in f32 on the CPU. It keeps only its inputs for the backward pass, and multiplies
/// nothing that lies outside a block's document, window or past.
at::Tensor attend_by_panels(const at::Tensor& queries, const KeysValues& own, std::span<const std::int64_t> lengths,
                            const AttentionConfig& config);

}  // namespace tokengraft
