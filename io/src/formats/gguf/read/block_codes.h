#pragma once

#include <cstdint>

#include "tokengraft/core/detail/coded_rows.h"

#include "formats/gguf/block_types.h"

namespace tokengraft {

/// Takes a type's blocks apart into the codes and scales that our kernels multiply by. ggml gives only the products.
struct BlockCodes {
  detail::CodeForm form;
  void (*unpack)(const std::uint8_t* block, std::uint8_t* codes, float* scales, float* offsets);
};

/// Null for a type that has no exact form within the 8.5 bits a weight of q8.
const BlockCodes* find_block_codes(BlockType type);

}  // namespace tokengraft
