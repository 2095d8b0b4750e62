#pragma once

#include <ATen/core/Generator.h>

#include "tokengraft/train/adapter.h"

// LoRA on one layer of the experts: each expert has factors of its own.
namespace tokengraft {

/// As `initial_factors`.
LoraFactors initial_expert_factors(const FrozenExperts& base, const Lora& lora, at::ScalarType dtype,
                                   at::Generator& generator);

ExpertsHook expert_lora_hook(const LoraFactors& factors);

}  // namespace tokengraft
