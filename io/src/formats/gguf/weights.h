#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/block_types.h"
#include "formats/gguf/tensor_links.h"

namespace tokengraft {

struct GgufTensor {
  std::string name;
  LazyTensor values;
};

/// What `links` make of the checkpoint, with matrices in `dtype` and all else in F32. A stack needs all its links.
std::vector<GgufTensor> gguf_tensors(const std::vector<TensorLink>& links, const Checkpoint& checkpoint, DType dtype);

/// The text model's tensors, under llama.cpp's names and in its layouts. Matrices are in `dtype`.
std::vector<GgufTensor> gguf_weights(const GgufArchitecture& architecture, const DecoderConfig& model,
                                     const Checkpoint& checkpoint, DType dtype);

}  // namespace tokengraft
