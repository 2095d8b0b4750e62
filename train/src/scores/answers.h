#pragma once

#include "tokengraft/train/evaluate.h"

namespace tokengraft {

/// Throws if the options of `generate` are out of range, or are set without it.
void require_answer_options(const EvaluateOptions& options);

/// Answers each reply of the data, from what precedes it in training. Nothing if it has none.
std::optional<TaskScores> score_answers(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options);

}  // namespace tokengraft
