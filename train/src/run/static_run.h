#pragma once

#include "tasks/task.h"

// A run on a static model trains the rows of its table, and writes a model, not an adapter.
namespace tokengraft {

/// `options`, with all rows to train unless they name some. Refuses the parts and types that need layers.
TrainOptions for_static_table(TrainOptions options);

/// The base, with the rows that the run's adapter holds now. It may share their memory: write it before the next step.
Checkpoint trained_static_model(const TrainingRun& run);

/// "model" or "adapter", for messages.
const char* written_kind(const TrainingRun& run);

}  // namespace tokengraft
