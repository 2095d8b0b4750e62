#pragma once

#include <vector>

#include "tokengraft/train/trainer.h"

#include "loop/collectives.h"

namespace tokengraft {

/// One pass of a step.
struct StepBatch {
  std::size_t objective = 0;
  Batch batch;
  PassOptions options;
};

/// What the term's sum over that batch is to be divided by.
double count_of(const LossTerm& term, const Batch& batch);

/// Runs this process's batches of a step forward and backward, and fills in the report's losses and tokens, over the
/// whole group. Returns the number by which the gradients are still to be divided. It reads the device once.
double backward_step(const std::shared_ptr<const Decoder>& model, const std::vector<Objective>& objectives,
                     const std::vector<StepBatch>& batches, const Collectives& world, StepReport& report);

}  // namespace tokengraft
