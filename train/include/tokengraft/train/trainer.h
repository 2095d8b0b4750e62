#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/train/adamw.h"
#include "tokengraft/train/adapter.h"
#include "tokengraft/train/training_data.h"

namespace c10d {
class ProcessGroup;
}

namespace tokengraft {

inline constexpr std::int64_t kDefaultBatchSize = 4;

/// The defaults named here are a Trainer's. Where new tokens train, `train` fills in others: see docs/training.md.
struct TrainerOptions {
  /// Updates, repeating the data as needed; passes over the data; or time spent in steps. With none, one pass.
  std::optional<std::int64_t> steps;
  std::optional<double> epochs;
  std::optional<double> minutes;           ///< The rate follows the clock, so no two such runs give the same weights.
  std::optional<std::int64_t> batch_size;  ///< Packed sequences in one pass of one process: kDefaultBatchSize.
  std::int64_t grad_accum = 1;             ///< Such passes in an update.

  std::optional<double> learning_rate;       ///< kDefaultLearningRate.
  std::optional<double> row_learning_rate;   ///< For token rows, if it is to differ.
  std::optional<double> head_learning_rate;  ///< For an untied head's rows, if it is to differ from the table's.
  /// For Engram's projections; by default kEngramRateFactor times `learning_rate`. Its tables take five times that.
  std::optional<double> engram_learning_rate;
  /// For the matrices of whole modules; by default kModuleRateFactor times `learning_rate`, which norms and biases
  /// take.
  std::optional<double> module_learning_rate;
  double warmup = 0.05;          ///< The share of the steps in which the rate rises.
  std::string decay = "cosine";  ///< From then on, toward 0: "cosine", "linear" or "constant".
  double weight_decay = 0;
  double max_gradient_norm = 1;  ///< 0 clips nothing.
  std::optional<AdamWOptions> adamw;

  bool checkpoint_activations = false;
  std::uint64_t seed = 0;  ///< Of dropout, and of the order of a source that has none.

  /// For data parallelism; it must outlive the trainer. Every member gives the same data and options, makes the same
  /// calls, and ends with the same weights: those of one process with a pass for each member's batch.
  c10d::ProcessGroup* group = nullptr;

  /// This process's place in `group`, from 0.
  [[nodiscard]] std::int64_t rank() const;

  /// The options above, or their defaults.
  [[nodiscard]] std::int64_t pass_sequences() const { return batch_size.value_or(kDefaultBatchSize); }
  [[nodiscard]] double rate() const { return learning_rate.value_or(kDefaultLearningRate); }
  [[nodiscard]] double row_rate() const { return row_learning_rate.value_or(rate()); }
  [[nodiscard]] double head_rate() const { return head_learning_rate.value_or(row_rate()); }
  [[nodiscard]] double engram_rate() const { return engram_learning_rate.value_or(kEngramRateFactor * rate()); }
  [[nodiscard]] double module_rate() const { return module_learning_rate.value_or(kModuleRateFactor * rate()); }

  /// The sequences in one update, of all the members together.
  [[nodiscard]] std::int64_t step_sequences() const;

  /// The sequences in a whole run, and its updates, where an epoch has `epoch_size`. A budget in minutes gives a limit.
  [[nodiscard]] std::int64_t run_sequences(std::int64_t epoch_size) const;
  [[nodiscard]] std::int64_t run_steps(std::int64_t epoch_size) const;

  /// Throws, naming the option, if one is out of range.
  void validate() const;
};

/// Over the whole group.
struct StepReport {
  std::int64_t step = 0;     ///< From 1.
  std::int64_t steps = 0;    ///< An estimate, if the budget is in minutes.
  double loss = 0;           ///< The weighted sum of `terms`, before the step's update.
  double learning_rate = 0;  ///< LoRA's, or the rows' if they train alone.
  double gradient_norm = 0;  ///< Before clipping.
  std::int64_t tokens = 0;
  double seconds = 0;
  std::optional<double> eval_loss;      ///< After the update, where `train` validated.
  std::map<std::string, double> terms;  ///< Each one's mean, without its weight. One with nothing to count is absent.
  std::map<std::string, double> eval_scores;  ///< The task's own, beside `eval_loss`, by the names that `eval` gives.
};

struct TrainingSummary {
  std::int64_t steps = 0;  ///< Done so far.
  double first_loss = 0;   ///< The mean over the first tenth of them.
  double last_loss = 0;
  std::int64_t tokens = 0;
  double seconds = 0;  ///< Spent in steps.

  [[nodiscard]] double tokens_per_second() const { return seconds > 0 ? static_cast<double>(tokens) / seconds : 0; }
};

class DataMix;

/// Updates an adapter a step at a time. It writes no file: `train` adds those.
///
///     Trainer trainer(adapter, data, {.steps = 100});
///     while (!trainer.done()) std::cout << trainer.step().loss << '\n';
class Trainer {
 public:
  /// Its passes name `adapter`, which need not be attached.
  Trainer(std::shared_ptr<Adapter> adapter, std::vector<Objective> objectives, TrainerOptions options = {});

  /// With one objective.
  Trainer(std::shared_ptr<Adapter> adapter, BatchSource data, TrainerOptions options = {},
          std::vector<LossTerm> terms = {cross_entropy_term()});

  /// The same, once it has refused data that does not fit the model or the options.
  Trainer(const std::shared_ptr<Adapter>& adapter, const TrainingData& data, const TrainerOptions& options = {},
          std::vector<LossTerm> terms = {cross_entropy_term()});

  [[nodiscard]] bool done() const { return std::ssize(losses_) >= planned_steps(); }

  /// A loss or a gradient that is not finite is an error, thrown before any weight changes.
  StepReport step();

  /// The mean of `term` over all of `held_out`, without its weight.
  [[nodiscard]] double validate(const BatchSource& held_out, const LossTerm& term = cross_entropy_term()) const;

  /// Throws unless the weights, and their cross-entropy on the next item, are finite: the test of a good checkpoint.
  void require_finite();

  [[nodiscard]] TrainingSummary summary() const;

  /// Each setting of the run by name, with the value that it has taken, and fingerprints of the model and the data.
  /// The sources' own settings are among them. One that does not apply is absent.
  [[nodiscard]] const Json& plan() const { return plan_; }

  /// All that is needed to go on to the same weights. It shares their memory: write it before the next step.
  [[nodiscard]] Safetensors state() const;

  /// Refuses, naming the difference, the state of a run with another plan.
  /// Only the budget may change, and the way in which a step's sequences are split into passes. It takes a state of any
  /// version.
  void restore(const Safetensors& saved);

 private:
  [[nodiscard]] double accumulate_gradients(StepReport& report);
  [[nodiscard]] std::int64_t planned_steps() const;

  std::shared_ptr<Adapter> adapter_;
  std::shared_ptr<DataMix> data_;
  TrainerOptions options_;
  AdamW optimizer_;
  std::int64_t step_sequences_;
  std::int64_t run_sequences_;
  std::int64_t steps_;
  Json plan_;

  std::vector<double> losses_;
  std::int64_t tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace tokengraft
