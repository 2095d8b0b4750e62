#pragma once

#include <filesystem>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// A moth snapshot as its model, config and tokenizer; any other PyTorch file as all its tensors.
Checkpoint open_pt_checkpoint(const std::filesystem::path& path);

}  // namespace tokengraft
