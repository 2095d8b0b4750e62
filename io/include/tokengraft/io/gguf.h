#pragma once

#include <optional>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/convert.h"

namespace tokengraft {

/// The bytes of a GGUF file that llama.cpp runs, with the tokenizer and chat template. No weight is read until they
/// are. Matrices are in `dtype` (F32, F16 or BF16), by default that of the input table; `quantization` then stores
/// them as llama-quantize would.
Bytes gguf_bytes(const Checkpoint& checkpoint, std::optional<DType> dtype = std::nullopt,
                 GgufQuantization quantization = GgufQuantization::none);

}  // namespace tokengraft
