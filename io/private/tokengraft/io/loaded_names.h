#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/checkpoint.h"

// Nomic BERT and Jina v3 are stored under their original code's names, with queries, keys and values in one tensor.
// transformers renames and splits those as it loads them. Adapters and the decoder go by the result.
namespace tokengraft {

/// Of a tensor or a module, in a model with that config: one name, or three for the thirds of a fused one.
std::vector<std::string> loaded_names_of(const std::string& name, const OrderedJson& config);

/// As transformers holds them. Nothing is read, and those of any other family are left as they are.
TensorMap with_loaded_names(TensorMap tensors, const OrderedJson& config);
Checkpoint with_loaded_names(Checkpoint checkpoint);

/// The way back, for what has been made of `with_loaded_names(stored)`.
Checkpoint with_stored_names(Checkpoint changed, const Checkpoint& stored);

}  // namespace tokengraft
