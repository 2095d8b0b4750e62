#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "tokengraft/train/train.h"

namespace tokengraft {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

/// A run to go on with.
struct SavedRun {
  explicit SavedRun(Safetensors saved);

  /// `options`, with the values of the run's plan for those that are unset.
  [[nodiscard]] TrainOptions filled(TrainOptions options) const;

  Safetensors state;
  Json plan;
};

/// A folder's path as it was typed, but ending in the folder's name.
std::filesystem::path plain_folder(const std::filesystem::path& folder);

/// Where the page about that output goes.
std::filesystem::path report_beside(const std::filesystem::path& folder);

/// The files of a training run.
class RunFolder {
 public:
  RunFolder(std::filesystem::path path, const WriteOptions& options);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Whether a run saved any weights here.
  [[nodiscard]] bool holds_weights() const;

  /// Keeps other runs out for as long as this lives, or throws if one is at work. Does nothing until the folder exists.
  void lock();

  /// Nothing if a run began here and saved no checkpoint. Throws if none began.
  [[nodiscard]] std::optional<SavedRun> saved_run() const;

  /// Refuses to write over `sources` or an adapter into a model. Without `force`, also over files other than those of
  /// the run that is resumed, or of one that saved nothing.
  void check(const Checkpoint& base, const std::vector<std::filesystem::path>& sources, bool resume) const;

  /// Opens the metrics, dropping what was logged after step `steps_done`.
  void begin(std::int64_t steps_done);

  void log(const StepReport& step);

  /// The state holds the weights too, so that its one rename is the whole checkpoint. The adapter follows it.
  void save_state(const Safetensors& state);

  /// A state that is not this run's goes first, so that it never lies beside this run's adapter.
  void save_adapter(const AdapterFiles& adapter) const;

  /// In place of that, for a run on a static model.
  void save_model(const Checkpoint& model);

 private:
  void check_for_adapter(const Checkpoint& base, const std::vector<std::filesystem::path>& sources) const;

  std::filesystem::path path_;
  WriteOptions options_;
  std::ofstream metrics_;
  int lock_ = -1;
  bool owns_state_ = false;
};

}  // namespace tokengraft
