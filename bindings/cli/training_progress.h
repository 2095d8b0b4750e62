#pragma once

#include "training_bar.h"

namespace tokengraft::cli {

/// Shows a training run's progress, and lets SIGINT or SIGTERM stop it at a checkpoint.
class TrainingProgress {
 public:
  /// Sets `options`' callbacks, which refer to this.
  explicit TrainingProgress(TrainOptions& options);
  TrainingProgress(const TrainingProgress&) = delete;
  TrainingProgress& operator=(const TrainingProgress&) = delete;
  ~TrainingProgress();

  /// Clears the bar, and gives the signals back to their handlers, with one that came too late to stop the run.
  void finish();

  /// As a shell reports death by the signal that stopped the run.
  [[nodiscard]] static int stop_code();

 private:
  bool catches_stops_ = false;
  TrainingBar bar_;
};

}  // namespace tokengraft::cli
