#pragma once

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/checksum.h"

namespace tokengraft {

/// Empty if it has no tokenizer.json.
inline Bytes tokenizer_of(const Checkpoint& model) {
  const auto found = model.files.find("tokenizer.json");
  return found == model.files.end() ? Bytes() : found->second;
}

/// Of the weights and the vocabulary.
inline std::uint32_t model_checksum(const Checkpoint& model) {
  return checksum(tokenizer_of(model), checksum(model.tensors));
}

}  // namespace tokengraft
