#pragma once

#include <optional>

#include "run/run_folder.h"
#include "run/score_history.h"
#include "run/weight_copy.h"
#include "tasks/task.h"

namespace tokengraft {

/// Scores a run on its held-out data, and keeps the weights of the best step. Without such data it only carries on what
/// a saved run had kept. All the processes of a group make the same calls, and come to the same choices.
class BestKeeper {
 public:
  /// Reads the held-out data. The adapter must still have the weights that it was made with.
  BestKeeper(const Task& task, const TrainingRun& run, const Trainer& trainer, const std::optional<SavedRun>& saved,
             bool is_callers_adapter);

  /// Scores step 0. Once the trainer has gone back to a saved run, takes up that run's scores instead; if those are of
  /// other data, step 0, the best step and the last are scored again.
  void begin(const std::optional<SavedRun>& saved);

  /// Calls `look` while the adapter has the weights of step 0, unless a resumed run cannot make those again.
  /// Only before `begin`.
  void at_step_zero(const std::function<void()>& look);

  /// Fills in the step's scores, if any are due.
  void after(StepReport& step);

  /// Scores the last step, unless it has been.
  void finish();

  [[nodiscard]] bool is_out_of_patience() const;

  /// For a run whose last weights are lost: chooses the best step even under `keep_last`. Returns false if there is
  /// none that beats step 0.
  [[nodiscard]] bool fall_back_on_best();

  /// The step whose weights are to be written.
  [[nodiscard]] std::int64_t chosen_step() const;

  /// Calls `write` while the adapter has those.
  void at_chosen_step(const std::function<void()>& write);

  /// Leaves them in the adapter, and the scores in `result`. Nothing may be saved after that.
  void hand_over(TrainResult& result);

  /// Adds what `begin` needs to the trainer's state. It shares memory with this.
  void store(Safetensors& state) const;

  /// Those on the run's present held-out data.
  [[nodiscard]] std::span<const StepScores> scores() const;

 private:
  void score(std::int64_t step);
  [[nodiscard]] bool is_due(const StepReport& step) const;

  const Task& task_;
  const TrainingRun& run_;
  const Trainer& trainer_;
  bool keeps_last_;
  std::optional<TrainingData> held_out_;
  std::string first_checksum_;       ///< Of the weights at step 0.
  bool knows_step_zero_ = true;      ///< The adapter was made with those.
  std::optional<WeightCopy> first_;  ///< A resumed run holds them until `begin` has ended.
  ScoreHistory history_;
  std::optional<WeightCopy> best_;  ///< Of `history_.best()`.
};

}  // namespace tokengraft
