#pragma once

#include "tasks/task.h"

namespace tokengraft {

/// On a run of TranslationExamples: the distance of a translation, and of its source, from the vector that the source
/// has without the adapter.
LossTerm translation_loss(const TrainingRun& run);

/// The run's data with that loss, and a smaller one by which a translation is to rank other sources as its own does.
Objective translation_objective(const TrainingRun& run);

}  // namespace tokengraft
