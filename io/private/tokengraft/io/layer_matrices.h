#pragma once

#include <map>
#include <string>

#include "tokengraft/core/decoder.h"
#include "tokengraft/io/bytes.h"

// The matrices that `LoadOptions::weights` quantises.

namespace tokengraft {

/// A WeightReader's stand-in for a tensor: f32 zeros that take no memory.
at::Tensor absent_weight(const std::string& name, const Shape& shape);

/// Their tensors' names, each with whether it is stored as [in, out]. The head is not among them.
std::map<std::string, bool> layer_matrices(const DecoderConfig& config);

/// The f32 values that products use once a matrix, or a stack of them, is quantised. They are computed as they are
/// read.
LazyTensor rounded_matrix(const LazyTensor& stored, bool transposed, Quantization weights);

}  // namespace tokengraft
