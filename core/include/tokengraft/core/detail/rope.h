#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/decoder_config.h"

namespace tokengraft {

/// The angle by which each pair of coordinates turns from one position to the next: F32 [head_dim / 2].
at::Tensor rope_frequencies(const Rope& rope, std::int64_t head_dim);

}  // namespace tokengraft
