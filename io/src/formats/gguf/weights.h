#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/architecture.h"
#include "formats/gguf/block_types.h"

namespace tokengraft {

struct GgufTensor {
  std::string name;
  LazyTensor values;
};

/// The text model's tensors, under llama.cpp's names and in its layouts. Matrices are in `dtype`.
std::vector<GgufTensor> gguf_weights(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const Checkpoint& checkpoint, DType dtype);

}  // namespace tokengraft
