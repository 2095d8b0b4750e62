#pragma once

#include "peft/stored_weights.h"

namespace tokengraft {

/// By the modules that transformers makes as it loads a model with that config. An adapter may have the stored names,
/// or a mixture of the two, as Jina's do. LoRA on a fused matrix becomes one for each part.
std::map<std::string, StoredFactors> loaded_factors(const std::map<std::string, StoredFactors>& factors,
                                                    const OrderedJson& config);

}  // namespace tokengraft
