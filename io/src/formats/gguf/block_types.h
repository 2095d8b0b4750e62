#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "tokengraft/io/bytes.h"

// The types of a GGUF file's tensors. This is the only door to ggml, which aborts on bad input, so all is checked here.
// A build without ggml has the plain types, and for any other throws an error that names the library.
namespace tokengraft {

/// By ggml's numbers. Those that our code does not name come from `find_block_type`. A plain type, such as f16, has
/// blocks of one weight.
enum class BlockType : std::uint8_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq4_nl = 20,
  bf16 = 30,
  mxfp4 = 39,
};

/// Empty for a number that ggml has dropped, or does not know yet.
std::optional<BlockType> find_block_type(std::uint32_t number);

/// Throws for a dtype that GGUF lacks.
BlockType block_type_of(DType dtype);

/// Empty for a quantised type.
std::optional<DType> plain_dtype(BlockType type);

/// In lower case: "f16", "q4_k".
std::string block_type_name(BlockType type);

/// The weights in one block, of which a row must be a multiple.
std::int64_t block_weights(BlockType type);
std::int64_t block_bytes(BlockType type);

/// Of a tensor whose last axis is its rows' length. Empty if a row is not whole blocks, a size is negative, or the
/// product overflows.
std::optional<std::uint64_t> blocks_size(BlockType type, const Shape& shape);

/// Whether rows can be made only with an importance matrix, which we never have.
bool needs_importance(BlockType type);

/// False for the integers, for the types that ggml uses only for activations, and where `needs_importance`.
bool can_quantize(BlockType type);

/// Fills `out` from as many whole blocks, on this thread. `blocks` must lie at a multiple of 2 bytes, or 4 for f32.
void widen_blocks(BlockType type, std::span<const std::byte> blocks, std::span<float> out);

/// The tensor that `blocks` hold, widened to F32 as it is read. A plain type keeps its dtype and its bytes.
LazyTensor widened_blocks(const Bytes& blocks, BlockType type, const Shape& shape, const std::string& name);

/// The blocks of `tensor`'s rows, made as they are read, as llama-quantize makes them without an importance matrix. A
/// weight that a quantised type cannot hold is then an error about `name`. For a plain type this is a cast.
Bytes quantized_blocks(const LazyTensor& tensor, BlockType type, const std::string& name);

}  // namespace tokengraft
