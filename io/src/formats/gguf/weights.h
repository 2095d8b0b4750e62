#pragma once

#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/architecture.h"
#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Adds the text model's tensors, under llama.cpp's names and in its layouts. Matrices are in `dtype`.
void add_weights(GgufFile& file, const GgufArchitecture& architecture, const DecoderConfig& model,
                 const Checkpoint& checkpoint, DType dtype, Quantization quantization);

}  // namespace tokengraft
