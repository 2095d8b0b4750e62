#pragma once

#include "run/run_folder.h"
#include "tasks/task.h"

namespace tokengraft {

/// Where a run begins.
struct RunStart {
  OpenModel open;  ///< Its model is null unless the caller has loaded it.
  TrainOptions options;

  /// The base as the adapter to start from leaves it. A part that the model has of its own joins that adapter.
  static RunStart of(const Checkpoint& base, TrainOptions options);
  static RunStart of(const OpenModel& live, TrainOptions options);

  void require_something_to_train() const;
};

/// Settles each option, loads the model and reads the data. It writes nothing, and leaves a live model as it was.
/// `folder` is the run's.
TrainingRun set_up(const Task& task, const RunStart& start, const DataFiles& data, const std::filesystem::path& folder,
                   const std::optional<SavedRun>& saved);

/// How to read the run's data. Only the main data has a `mix`.
DataOptions reading_of(const TrainOptions& options, std::vector<double> mix = {});

/// The task's objective, and beside it what is to be retained.
std::vector<Objective> objectives_of(const Task& task, const TrainingRun& run);

/// `train`, at a task that the caller has picked. `on_written` gets the adapter once the folder holds its weights,
/// which may also be so in a run that then throws.
TrainResult train(const Task& task, const RunStart& start, const DataFiles& data, const std::filesystem::path& folder,
                  const std::function<void(const std::shared_ptr<Adapter>&)>& on_written = nullptr);

bool names_something(const TrainOptions& options);

/// Throws if the options name a part that `start_from` holds already.
void require_distinct_parts(const TrainOptions& options);

/// What the options name, and what `start_from` holds. It is not attached. `folder` is the run's.
std::shared_ptr<Adapter> choose_adapter(const std::shared_ptr<Decoder>& model, const Checkpoint& base,
                                        const std::filesystem::path& folder, const TrainOptions& options);

/// The token's text, or its id in digits if it has none.
std::string name_of(std::int64_t id, const std::optional<Tokenizer>& tokenizer);

/// Runs the model on sequences in which `run.new_ids` are due, at about a tenth of the cost of its `steps`.
std::vector<NewTokenScore> score_new_tokens(const TrainingRun& run, std::int64_t steps);

}  // namespace tokengraft
