#pragma once

#include <vector>

#include "tasks/task.h"

namespace tokengraft {

/// What the adapter now writes in place of the first few replies of the held-out data, or else of `data`. Empty unless
/// a source begins with a short chat or completion. The fewer steps the run's `plan` has, the sooner they are cut.
std::vector<Answer> sample_answers(const Task& task, TrainingRun run, const DataFiles& data, const Json& plan);

}  // namespace tokengraft
