#pragma once

#include <cstdint>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// CRC-32, as zip files have it, going on from `earlier`. Reads a block at a time.
std::uint32_t checksum(const Bytes& content, std::uint32_t earlier = 0);

/// Of the tensors' names and bytes, however they are sharded.
std::uint32_t checksum(const TensorMap& tensors);

}  // namespace tokengraft
