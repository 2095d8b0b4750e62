#pragma once

#include "tokengraft/train/train.h"

namespace tokengraft {

/// `options`, fitted to pairs if `data` starts with one. Refuses what an encoder or pairs cannot train with.
TrainOptions for_data(TrainOptions options, const Checkpoint& base, const DataFiles& data);

/// What stands in for the cross-entropy where the data has pairs.
LossTerm pair_term(const Checkpoint& base, const Decoder& model, const TrainOptions& options);

}  // namespace tokengraft
