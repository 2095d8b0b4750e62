#pragma once

#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// `options`, with settings that teach new tokens for those that are unset: the budget, the batch and the rows' rates.
TrainerOptions with_teaching_defaults(TrainerOptions options, const Adapter& adapter, const TrainingData& data);

/// That share of a table's spread about its mean row. It has two digits, so that it can be shown and typed, and no
/// order of summing changes it.
double rate_by_spread(const at::Tensor& table, double share);

}  // namespace tokengraft
