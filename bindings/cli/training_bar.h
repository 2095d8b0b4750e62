#pragma once

#include <optional>

#include "tokengraft/train/train.h"

#include "progress_bar.h"

namespace tokengraft::cli {

/// Shows a training run's progress. Of a group, only the first process does.
class TrainingBar {
 public:
  /// Sets `options`' callbacks, which refer to this.
  explicit TrainingBar(TrainOptions& options);
  TrainingBar(const TrainingBar&) = delete;
  TrainingBar& operator=(const TrainingBar&) = delete;
  ~TrainingBar() = default;

  void clear() { bar_.reset(); }

 private:
  std::optional<ProgressBar> bar_;
  std::string held_out_;                      ///< The latest scores, in words.
  std::optional<std::int64_t> steps_before_;  ///< The time left is judged from this process's steps.
};

}  // namespace tokengraft::cli
