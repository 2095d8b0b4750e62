#pragma once

#include <string>

#include "tokengraft/io/checkpoint.h"

// Nomic BERT and Jina v3 are stored under their original code's names, with queries, keys and values in one tensor.
// transformers renames and splits those as it loads them. Adapters and the decoder go by the result.
namespace tokengraft {

/// With the tensors as transformers holds them. Nothing is read, and any other family is left as it is.
Checkpoint with_loaded_names(Checkpoint checkpoint);

/// The way back, for what has been made of `with_loaded_names(stored)`.
Checkpoint with_stored_names(Checkpoint changed, const Checkpoint& stored);

/// Whether a tensor's name, which may be an adapter's, is one that loading changes in a model with that config.
bool is_renamed_on_loading(const std::string& name, const OrderedJson& config);

}  // namespace tokengraft
