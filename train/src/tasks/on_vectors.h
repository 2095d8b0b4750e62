#pragma once

#include "tokengraft/core/error.h"

#include "tasks/task.h"

namespace tokengraft {

/// A task on pairs of texts, whose loss sees only their vectors. All that depends on the model is here.
class TaskOnVectors : public Task {
 public:
  [[nodiscard]] TrainOptions settled(TrainOptions options) const override;
  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override;
  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override;
  [[nodiscard]] Objective objective(const TrainingRun& run) const override;
  [[nodiscard]] PassSize pass_size(const TrainingRun& run) const override;
  [[nodiscard]] OpenModel open(const Checkpoint& base, const std::optional<AdapterFiles>& adapter,
                               const LoadOptions& load, const LlopaChoice& llopa) const override;
  [[nodiscard]] TaskScores score(const OpenModel& model, const DataFiles& data,
                                 const EvaluateOptions& options) const override;
  [[nodiscard]] Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const override;
  [[nodiscard]] bool scores_vectors() const override { return true; }

 protected:
  /// A batch's mean loss, from the vectors of its pairs' first texts, and those of all its others.
  using VectorLoss = std::function<at::Tensor(const at::Tensor& firsts, const at::Tensor& others)>;

  struct Kind {
    const char* term;
    TextRole first_role;
    TextRole other_role;
    VectorLoss (*loss_of)(const Batch& batch);  ///< Its result is called once for each width.
    TaskScores (*score)(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options,
                        const WarningHandler& on_skipped);
  };

  TaskOnVectors(const char* title, const Kind& kind) : Task(title), kind_(kind) {}

 private:
  Kind kind_;
};

}  // namespace tokengraft
