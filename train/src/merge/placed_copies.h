#pragma once

#include "peft/stored_weights.h"

namespace tokengraft {

/// Whether it stores a layer's experts in one tensor, and not apart.
bool stores_stacks(const Checkpoint& model);

/// The adapter's `copies`, under the names that `model` stores them by. Throws if it has no place for one.
TensorMap placed_copies(const Checkpoint& model, const BaseTables& names, const StoredWeights& stored);

}  // namespace tokengraft
