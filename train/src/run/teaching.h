#pragma once

#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// `options`, with settings that teach new tokens for those that are unset: the budget, the batch and the rows' rates.
TrainerOptions with_teaching_defaults(TrainerOptions options, const Adapter& adapter, const TrainingData& data);

}  // namespace tokengraft
