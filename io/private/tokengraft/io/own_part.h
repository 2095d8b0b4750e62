#pragma once

#include <filesystem>

#include "tokengraft/io/load_model.h"

// The Engram or LLoPA part that a merge leaves among a model's files: see `has_own_adapter`.

namespace tokengraft {

/// A folder that holds the part's files: the model's subfolder, or a temporary one if the model is yet to be saved.
/// Tensors that are opened from it stay readable after it is gone.
class OwnPartFolder {
 public:
  explicit OwnPartFolder(const Checkpoint& checkpoint);
  OwnPartFolder(const OwnPartFolder&) = delete;
  OwnPartFolder& operator=(const OwnPartFolder&) = delete;
  ~OwnPartFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  void remove_temporary() const noexcept;

  std::filesystem::path path_;
  bool is_temporary_ = false;
};

/// Makes the part a frozen one of `model`, which every pass goes through.
void install_own_part(Decoder& model, const Checkpoint& checkpoint, const LoadOptions& options);

}  // namespace tokengraft
