#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/decoder_config.h"

namespace tokengraft {

/// The angle by which each pair of coordinates turns from one position to the next: F32 [dims / 2].
/// Some scalings depend on the text's `length`.
at::Tensor rope_frequencies(const Rope& rope, std::int64_t length = 0, at::Device device = at::kCPU);

}  // namespace tokengraft
