#pragma once

#include "tokengraft/train/train.h"

namespace tokengraft {

/// `options`, with `adapt`'s own settings for those that are unset. A run that release 0.1 began keeps that release's.
TrainOptions with_recipe(TrainOptions options, const Checkpoint& extended, bool from_first_release);

}  // namespace tokengraft
