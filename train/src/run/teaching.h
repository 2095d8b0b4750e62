#pragma once

#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// `options`, with settings that teach new tokens for those that are unset: the budget, the batch and the rows' rates.
TrainerOptions with_teaching_defaults(TrainerOptions options, const Adapter& adapter, const TrainingData& data);

/// The root mean square of a matrix's values about its mean row.
double spread_of(const at::Tensor& table);

/// To two digits, so that it can be shown and typed, and no order of summing changes it.
double rounded_rate(double rate);

}  // namespace tokengraft
