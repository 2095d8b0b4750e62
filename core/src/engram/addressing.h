#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/engram.h"

namespace tokengraft {

/// Throws unless the config is whole and within the limits.
void require_valid(const EngramConfig& config);

std::int64_t largest_order(const EngramConfig& config);

/// The table rows of each token: I64 [T, heads]. `lengths` sum to T. `recent` holds the compressed ids before the
/// first token, or nothing at a document's start, and is left holding those before the next.
at::Tensor hash_ngrams(const EngramConfig& config, std::span<const std::int64_t> id_map,
                       std::span<const std::int64_t> ids, std::span<const std::int64_t> lengths,
                       std::vector<std::int64_t>& recent);

}  // namespace tokengraft
