#pragma once

#include <string>

#include "peft/stored_weights.h"

// A tied head is seldom stored, so a merge that unties it must know what transformers would call it.

namespace tokengraft {

/// The name under which transformers looks for the weight of `base`'s head.
std::string tied_head_name(const Checkpoint& base);

/// Whether neither the model nor the adapter has a head, as with a model for embeddings or classification.
bool is_headless(const Checkpoint& base, const BaseTables& names, const StoredWeights& stored);

}  // namespace tokengraft
