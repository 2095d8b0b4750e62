#pragma once

#include <set>

#include "tokengraft/io/load_model.h"

namespace tokengraft {

/// The names of the matrices, and stacks of them, that both checkpoints hold with the same bytes.
std::set<std::string> common_matrices(const Checkpoint& one, const Checkpoint& other);

/// `load_model`, for a model that shares its `common_matrices` with one that is loaded already, from `loaded_from`.
/// Quantised matrices are not shared. If it shares any, it takes that model's precision. `options` must name its
/// device.
std::shared_ptr<Decoder> load_beside(const Checkpoint& checkpoint, const LoadOptions& options, const Decoder& loaded,
                                     const Checkpoint& loaded_from);

}  // namespace tokengraft
