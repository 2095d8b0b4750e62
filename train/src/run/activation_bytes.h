#pragma once

#include "tasks/task.h"

namespace tokengraft {

/// An estimate of what each token of a pass adds to the peak memory of training.
std::int64_t activation_bytes(const TrainingRun& run);

}  // namespace tokengraft
