#pragma once

#include <optional>
#include <string>

#include "tokengraft/train/train.h"

#include "progress_bar.h"

namespace tokengraft::cli {

/// Shows a training run's progress, and lets SIGINT or SIGTERM stop it at a checkpoint.
class TrainingProgress {
 public:
  /// Sets `options`' callbacks, which refer to this.
  explicit TrainingProgress(TrainOptions& options, bool shows_bar = true);
  TrainingProgress(const TrainingProgress&) = delete;
  TrainingProgress& operator=(const TrainingProgress&) = delete;
  ~TrainingProgress();

  /// Clears the bar, and gives the signals back to their handlers, with one that came too late to stop the run.
  void finish();

  /// As a shell reports death by the signal that stopped the run.
  [[nodiscard]] static int stop_code();

 private:
  bool catches_stops_ = false;
  std::optional<ProgressBar> bar_;
  std::optional<std::int64_t> steps_before_;  ///< The time left is judged from this process's steps.
};

}  // namespace tokengraft::cli
