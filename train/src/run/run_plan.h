#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "tokengraft/train/train.h"

#include "run/saved_run.h"

namespace tokengraft {

/// All that a run has settled before its first step.
struct RunPlan {
  std::shared_ptr<Decoder> model;
  std::shared_ptr<Adapter> adapter;  ///< Null if the options name nothing to train.
  TrainingData data;
  TrainerOptions trainer;             ///< With the saved run's settings, or those that teach, where the user gave none.
  RunOrigin origin;                   ///< All but `weights`.
  std::vector<std::int64_t> new_ids;  ///< Those in the data whose rows have never trained. Rising.
  std::optional<TrainingData> kept;   ///< The text to retain, if the user gave one.
};

/// The base as the adapter to start from leaves it. A part that the model has of its own joins that adapter. The
/// options are fitted to the data.
std::pair<Checkpoint, TrainOptions> starting_point(const Checkpoint& base, const DataFiles& data, TrainOptions options);

/// Loads the model and reads the data, and writes nothing. `folder` is the run's.
RunPlan plan_run(const Checkpoint& base, const DataFiles& data, const std::filesystem::path& folder,
                 const TrainOptions& options, const std::optional<SavedRun>& saved);

}  // namespace tokengraft
