#pragma once

#include <vector>

#include "tasks/task.h"

namespace tokengraft {

/// What the adapter now writes in place of the first few replies of the held-out data, or else of `data`. Empty unless
/// a source begins with a chat or a completion. It costs about as much as a few steps of the run with that `plan`.
std::vector<Answer> sample_answers(const Task& task, TrainingRun run, const DataFiles& data, const Json& plan);

}  // namespace tokengraft
