#pragma once

#include <optional>

#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The bytes of a GGUF file that llama.cpp runs, with the tokenizer and chat template. No weight is read until they
/// are. Matrices are in `dtype` (F32, F16 or BF16), by default that of the input table; `quantization` then makes them
/// q8_0 or q4_0.
Bytes gguf_bytes(const Checkpoint& checkpoint, std::optional<DType> dtype = std::nullopt,
                 Quantization quantization = Quantization::none);

}  // namespace tokengraft
