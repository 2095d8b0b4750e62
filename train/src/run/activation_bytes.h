#pragma once

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// An estimate of what each token of a pass adds to the peak memory of training.
std::int64_t activation_bytes(const Decoder& model, bool checkpoints);

}  // namespace tokengraft
