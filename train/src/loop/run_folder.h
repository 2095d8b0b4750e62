#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// The files of a training run.
class RunFolder {
 public:
  RunFolder(std::filesystem::path path, const WriteOptions& options);

  /// Nothing if a run began here and saved no checkpoint. Throws if none began.
  [[nodiscard]] std::optional<Safetensors> saved_state() const;

  /// Refuses to write over `sources`, or without `force` over files that are not those of the run being resumed.
  void check(const Checkpoint& base, const std::vector<std::filesystem::path>& sources, bool resume) const;

  /// Opens the metrics, dropping what was logged after step `steps_done`.
  void begin(std::int64_t steps_done);

  void log(const StepReport& step);
  void save_checkpoint(const Safetensors& state, const AdapterFiles& adapter) const;

 private:
  std::filesystem::path path_;
  WriteOptions options_;
  std::ofstream metrics_;
};

}  // namespace tokengraft
