#pragma once

#include <filesystem>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Copies the text of `corpus` to `target`, less what the embedding model reads as its unknown token: it has no vectors
/// for that, so no token may be learned from it. Refuses if that is much of the text. Returns whether there was any.
bool copy_readable_text(const Checkpoint& model, const std::filesystem::path& corpus,
                        const std::filesystem::path& target);

}  // namespace tokengraft
