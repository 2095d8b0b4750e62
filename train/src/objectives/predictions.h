#pragma once

#include "tokengraft/train/evaluate.h"

namespace tokengraft {

/// The `nats`, `tokens` and `hits` of a pass's labels, in one sweep over the head. Call it without gradients.
Evaluation predictions_of(const Pass& pass);

/// Runs the batch, as it would run in any other, and adds those three to `total`. Throws if the loss is not finite.
void add_predictions(Evaluation& total, const std::shared_ptr<const Decoder>& model, const Batch& batch,
                     const AdapterChoice& adapter);

}  // namespace tokengraft
