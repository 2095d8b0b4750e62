#pragma once

#include <cstdint>
#include <span>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/kv_cache.h"

namespace tokengraft {

/// Causal attention of queries [T, heads, head_dim] within documents; returns [T, heads * head_dim].
/// `shared` may be undefined. For a single document, `own` and `shared` may start with earlier tokens.
at::Tensor attend(const at::Tensor& queries, const KeysValues& own, const KeysValues& shared,
                  std::span<const std::int64_t> lengths, const LayerConfig& layer);

}  // namespace tokengraft
