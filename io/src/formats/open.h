#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The names of a folder's weights, in the order in which transformers prefers them.
inline constexpr std::array kWeightFiles = {"model.safetensors",         "model.safetensors.index.json",
                                            "pytorch_model.bin",         "pytorch_model.bin.index.json",
                                            "adapter_model.safetensors", "adapter_model.bin"};

/// One weights file of any format. Sets all but `name` and `path`.
Checkpoint open_file(const std::filesystem::path& path, const OpenOptions& options);

/// A moth snapshot as its model, config and tokenizer; any other PyTorch file as all its tensors.
Checkpoint open_pt_checkpoint(const std::filesystem::path& path);

/// As open_file, but `path` may also be the index of shards.
Checkpoint open_weights(const std::filesystem::path& path, const OpenOptions& options);

/// A model folder. Sets all but `name` and `path`.
Checkpoint open_folder(const std::filesystem::path& folder, const OpenOptions& options);

/// The snapshot folder of a Hugging Face name, or of name@revision. Runs `hf download` for files that the cache lacks.
std::filesystem::path resolve_hub_name(const std::string& text, const OpenOptions& options);

}  // namespace tokengraft
