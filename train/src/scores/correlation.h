#pragma once

#include "tokengraft/core/error.h"
#include "tokengraft/train/evaluate.h"

namespace tokengraft {

/// How well the similarities of scored pairs follow their scores, as in sentence-transformers'
/// EmbeddingSimilarityEvaluator. It holds two numbers for each pair.
TaskScores score_correlation(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options,
                             const WarningHandler& on_skipped);

}  // namespace tokengraft
