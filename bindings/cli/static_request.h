#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/train/static_model.h"

namespace tokengraft::cli {

/// What `embeddings static` and Python's `static_model` share.
struct StaticRequest {
  StaticOptions options;
  Corpus corpus;  ///< It may name no text.
  std::optional<std::string> dtype;
  std::optional<std::string> stored_dtype;
  std::filesystem::path output;
  SaveOptions save;

  /// Writes the model, and gives what --json prints.
  [[nodiscard]] Json run(const Checkpoint& base) const;
};

}  // namespace tokengraft::cli
