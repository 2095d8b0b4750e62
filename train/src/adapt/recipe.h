#pragma once

#include "tokengraft/train/adapt.h"

namespace tokengraft {

/// `options`, with `adapt`'s defaults for what is unset. `sample` is a sentence of the new language.
TrainOptions with_recipe(TrainOptions options, const Checkpoint& extended, const std::string& sample);

/// The same for a run that release 0.1 began.
TrainOptions with_first_recipe(TrainOptions options, std::int64_t context);

/// For an embedding model, whose lines are to keep the vectors that `base` gives them.
TrainOptions with_embedding_recipe(const AdaptOptions& given, const Checkpoint& base);

}  // namespace tokengraft
