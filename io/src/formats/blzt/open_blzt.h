#pragma once

#include <string>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// A BLZT file as a Llama checkpoint that computes the same logits. Errors name `what`.
Checkpoint open_blzt(const Bytes& file, const OpenOptions& open, const std::string& what);

/// Throws if `checkpoint` is a BLZT file of the one variant that has no Llama folder, and warns of sizes that
/// transformers refuses.
void require_llama_arithmetic(const Checkpoint& checkpoint);

}  // namespace tokengraft
