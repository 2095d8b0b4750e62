#pragma once

#include <initializer_list>
#include <memory>

#include "tokengraft/train/evaluate.h"
#include "tokengraft/train/train.h"

#include "data/example_store.h"
#include "scores/held_out.h"

namespace tokengraft {

/// A run whose model is loaded and whose data is read.
struct TrainingRun {
  Checkpoint base;
  TrainOptions options;
  std::shared_ptr<Decoder> model;
  std::shared_ptr<Adapter> adapter;  ///< Null in a preview that names nothing to train. It need not be attached.
  TrainingData data;
  std::vector<std::int64_t> new_ids;  ///< Those in the data whose rows have never trained. Rising.
};

/// A kind of run: what is learned from which data, and how it is judged. See "Add a task" in docs/architecture.md.
class Task {
 public:
  /// The largest pass of a run.
  struct PassSize {
    std::int64_t tokens = 0;  ///< Whose activations are held at once.
    std::string advice;       ///< For when they do not fit.
  };

  explicit Task(const char* title) : name(title) {}
  virtual ~Task() = default;

  const char* name;  ///< Saved runs hold it, so it never changes.

  /// `options`, with those of the task's defaults that need no model. Refuses the ones that it has no use for.
  [[nodiscard]] virtual TrainOptions settled(TrainOptions options) const = 0;

  [[nodiscard]] virtual TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                          const DataOptions& options) const = 0;

  /// The run's trainer options, with the batch, the budget and the rates chosen. By default, so that new tokens learn.
  [[nodiscard]] virtual TrainerOptions schedule(const TrainingRun& run) const;

  /// What is minimised, and what held-out data is scored by.
  [[nodiscard]] virtual LossTerm loss(const TrainingRun&) const { return cross_entropy_term(); }

  /// By default the data with `loss`, or with the caller's `terms`. The source's settings go into the plan.
  [[nodiscard]] virtual Objective objective(const TrainingRun& run) const;

  /// What `retain` spends its share on, if that is not to hold the model to its predictions without the adapter.
  [[nodiscard]] virtual std::optional<Objective> retention(const TrainingRun&) const { return std::nullopt; }

  /// By default, that of packed sequences.
  [[nodiscard]] virtual PassSize pass_size(const TrainingRun& run) const;

  /// Loads a model for `score`. By default as `open_model` does.
  [[nodiscard]] virtual OpenModel open(const Checkpoint& base, const std::optional<AdapterFiles>& adapter,
                                       const LoadOptions& load, const LlopaChoice& llopa) const {
    return open_model(base, adapter, load, llopa);
  }

  /// By default, how well the model predicts the next token, or with `generate` its answers.
  [[nodiscard]] virtual TaskScores score(const OpenModel& model, const DataFiles& data,
                                         const EvaluateOptions& options) const;

  /// Whether `score` follows the options' `embed` and `quantize`.
  [[nodiscard]] virtual bool scores_vectors() const { return false; }

  /// Numbers by the names that `score` gives them, with the mean of `loss` as "loss". By default that alone. Every
  /// process of a group must call it. Like the next, it changes nothing that the training depends on.
  [[nodiscard]] virtual Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const {
    return {{"loss", held_out.mean_of(loss(run))}};
  }

  /// The scores of greedy answers to the run's `eval_data`, by default through its adapter. Nothing if the model writes
  /// none, or that data has no replies or cannot be read again.
  [[nodiscard]] std::optional<TaskScores> held_out_answers(const TrainingRun& run, EvaluateOptions options) const;

 protected:
  /// Of the options that only some tasks take, refuses those that are set and not in `taken`.
  void take_only(const TrainOptions& options, std::initializer_list<std::string_view> taken) const;

  /// For a task that scores no answers.
  void refuse_generate(const EvaluateOptions& options) const;

  /// Whether its data may hold replies for the model to answer in their place.
  [[nodiscard]] virtual bool has_replies() const { return false; }
};

/// A task that reads its data into that kind of ExampleStore.
template <class Store, class Base = Task>
class TaskOn : public Base {
 public:
  using Base::Base;

  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override {
    return TrainingData(std::make_shared<Store>(files, base, model, options));
  }
};

/// A `LossTerm::count` for batches of pairs.
inline double pair_count(const Batch& batch) { return static_cast<double>(batch.pairs); }

/// A `schedule` with rates by the spread of the weights, for a short run on a language of which `sample` is a sentence.
TrainerOptions adapting_schedule(const TrainingRun& run, const std::vector<std::int64_t>& sample);

/// The same for a model that learns from its old self after a transplant, and for a draft that learns from its target.
TrainerOptions healing_schedule(const TrainingRun& run);
TrainerOptions drafting_schedule(const TrainingRun& run);

/// The same for a static model's table.
TrainerOptions static_schedule(const TrainingRun& run);

/// By whether there is a teacher, by the model, and by the form of the data's first record.
std::unique_ptr<Task> pick_task(const Checkpoint& base, const DataFiles& data, const TrainOptions& options = {});

std::unique_ptr<Task> next_token_task();
std::unique_ptr<Task> masked_task();
std::unique_ptr<Task> pairs_task();
std::unique_ptr<Task> scored_pairs_task();
std::unique_ptr<Task> preference_task();
std::unique_ptr<Task> taught_task(const DataFiles& data, const LoadOptions& load);

}  // namespace tokengraft
