#pragma once

#include <optional>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The bytes of a GGUF file that llama.cpp runs: a Llama, Mistral, Qwen2 or Qwen3 with its tokenizer and chat template.
/// Matrices are in `dtype` (F32, F16 or BF16), by default that of the input table. No weight is read until they are.
Bytes gguf_bytes(const Checkpoint& checkpoint, std::optional<DType> dtype = std::nullopt);

}  // namespace tokengraft
