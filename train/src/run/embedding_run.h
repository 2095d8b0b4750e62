#pragma once

#include "tokengraft/train/train.h"

#include "run/saved_run.h"

namespace tokengraft {

/// `options`, fitted to pairs if `data` starts with one. Refuses what an encoder or pairs cannot train with.
TrainOptions for_data(TrainOptions options, const Checkpoint& base, const DataFiles& data);

/// What stands in for the cross-entropy where the data has pairs.
LossTerm pair_term(const Checkpoint& base, const Decoder& model, const TrainOptions& options);

/// `options`, with a batch of no more pairs than the data has. A saved run keeps its own.
TrainerOptions with_pair_batch(TrainerOptions options, const TrainingData& data, const std::optional<SavedRun>& saved);

}  // namespace tokengraft
