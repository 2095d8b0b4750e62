#pragma once

#include "peft/peft_config.h"
#include "peft/stored_weights.h"

// LoRA on experts in PEFT's files. PEFT wraps the experts' module once for each stack, gate_up_proj innermost, and
// keeps all the experts' factors in two matrices. Before 0.19.1 it may take a stack's outputs for its inputs, and then
// its A is our B.
namespace tokengraft {

/// Adds the tensors and settings for those of `lora` that belong to experts.
void add_expert_factors(AdapterFiles& files, const std::vector<LoraFactors>& lora);

/// Renames and reshapes the entries of `factors` that belong to experts, to the form of LoraFactors.
void unpack_expert_factors(std::map<std::string, StoredFactors>& factors, const PeftConfig& config,
                           const BaseTables& base);

/// Before transformers 5 each expert's matrices were modules, with LoRA of their own. Makes such entries one for each
/// stack, as PEFT does: a gate's and an up's factors lie side by side, at the sum of their ranks. Throws for DoRA.
void stack_expert_factors(std::map<std::string, StoredFactors>& factors, const DecoderConfig& model);

}  // namespace tokengraft
