#pragma once

#include <cstdint>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// By GGML's numbers.
enum class BlockType : std::uint8_t { q4_0 = 2, q8_0 = 8, q6_k = 14 };

/// The weights in one block, of which a row must be a multiple.
std::int64_t block_weights(BlockType type);

/// The blocks of `tensor`'s rows, made as they are read. A weight that its type cannot hold is then an error about
/// `name`.
Bytes quantized_blocks(const LazyTensor& tensor, BlockType type, const std::string& name);

}  // namespace tokengraft
