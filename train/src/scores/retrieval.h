#pragma once

#include "tokengraft/core/error.h"
#include "tokengraft/train/evaluate.h"

namespace tokengraft {

/// Each distinct anchor searches all distinct positives and negatives, as in sentence-transformers'
/// InformationRetrievalEvaluator. A static model has a null `model.model`.
///
/// It holds the anchors' vectors and a hash of each document. The documents come a block at a time, from a second
/// reading of the data; those of a pipe wait in memory.
TaskScores score_retrieval(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options,
                           const WarningHandler& on_skipped);

}  // namespace tokengraft
