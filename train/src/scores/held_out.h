#pragma once

#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// One scoring of a run's held-out data, which the processes of its group share.
struct HeldOutPass {
  const Trainer& trainer;
  const TrainingData& data;
  std::function<void(double fraction)> on_progress;

  [[nodiscard]] double mean_of(const LossTerm& term) const;

  /// The cross-entropy as "loss", and "token_accuracy". The group, which may be null, and the device are the trainer's.
  [[nodiscard]] Json prediction_scores(c10d::ProcessGroup* group, at::Device device) const;
};

/// False if a path is a pipe.
bool can_be_read_again(const DataFiles& data);

}  // namespace tokengraft
