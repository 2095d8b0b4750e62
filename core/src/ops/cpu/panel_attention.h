#pragma once

#include <cstdint>
#include <span>

#include "tokengraft/core/decoder_config.h"

#include "ops/attention.h"
#include "ops/cpu/cpu_kernels.h"

namespace tokengraft {

/// For an f32 `sinks`, which may be undefined.
kernels::Scoring scoring_of(const AttentionConfig& config, const at::Tensor& sinks, std::int64_t head);

/// `attend` without shared keys, in f32 on the CPU. It keeps only its inputs for the backward pass, and multiplies
/// nothing that lies outside a block's document, window or past.
at::Tensor attend_by_panels(const AttentionInput& input, std::span<const std::int64_t> lengths,
                            const AttentionConfig& config);

}  // namespace tokengraft
