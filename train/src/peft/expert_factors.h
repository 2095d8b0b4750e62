#pragma once

#include "peft/peft_config.h"
#include "peft/stored_weights.h"

// LoRA on experts in PEFT's files. PEFT wraps the experts' module once for each stack, gate_up_proj innermost, and
// keeps all the experts' factors in two matrices. Up to 0.18 it takes every stack for [experts, in, out], so for one
// that is not, its A is our B.
namespace tokengraft {

/// Holds the adapter again, for the PEFT that reads the experts' factors the other way round.
inline constexpr const char* kNewerPeftFolder = "peft-0.19";

/// Adds the tensors and settings for those of `lora` that belong to experts. `transposed` is TensorNames'.
void add_expert_factors(AdapterFiles& files, const std::vector<LoraFactors>& lora, bool transposed);

/// Renames and reshapes the entries of `factors` that belong to experts, to the form of LoraFactors.
void unpack_expert_factors(std::map<std::string, StoredFactors>& factors, const PeftConfig& config, bool transposed);

}  // namespace tokengraft
