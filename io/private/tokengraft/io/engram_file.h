#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tokengraft/core/engram.h"
#include "tokengraft/io/load_model.h"

namespace tokengraft {

inline constexpr const char* kEngramFile = "engram.safetensors";

struct StoredEngram {
  EngramConfig config;
  TensorMap tensors;  ///< "id_map", and the weights by their names in EngramWeights.
};

using StoredEngrams = std::map<std::int64_t, StoredEngram>;

/// Shares the modules' tensors.
StoredEngrams store_engrams(const std::map<std::int64_t, Engram>& engrams);

Safetensors engram_file(const StoredEngrams& engrams);

/// Checks the version, the configs, and that every tensor is there and of its shape. Reads none.
StoredEngrams engrams_in(const Safetensors& file);

/// The file's modules, with id maps that cover the tokens that `base` has gained since they trained with
/// `tokenizer_files`. None if there is no file.
std::map<std::int64_t, Engram> load_engrams(const std::optional<Safetensors>& file,
                                            const std::map<std::string, Bytes>& tokenizer_files, const Decoder& model,
                                            const Checkpoint& base, const LoadOptions& options);

}  // namespace tokengraft
