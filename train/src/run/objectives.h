#pragma once

#include "run/run_plan.h"

namespace tokengraft {

/// What `train` learns: the data, and beside it what is to be retained.
std::vector<Objective> objectives_of(const RunPlan& plan, const Checkpoint& base, const TrainOptions& options);

}  // namespace tokengraft
