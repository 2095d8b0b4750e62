#pragma once

#include <vector>

#include "tokengraft/io/convert.h"

#include "formats/gguf/weights.h"

namespace tokengraft {

/// The type that llama-quantize gives each of `tensors`, which are all of a file's, in the order of their layers.
std::vector<BlockType> mixed_types(const std::vector<GgufTensor>& tensors, GgufQuantization quantization,
                                   const GgufArchitecture& architecture, const DecoderConfig& model);

/// llama.cpp's number for a file's `general.file_type`. `dtype` decides only if there is no quantisation.
std::int64_t gguf_file_type(DType dtype, GgufQuantization quantization);

}  // namespace tokengraft
