#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/sentence_vectors.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/train/adapter_files.h"
#include "tokengraft/train/engram_adapter.h"
#include "tokengraft/train/open_model.h"
#include "tokengraft/train/trainer.h"

namespace tokengraft {

inline constexpr double kDefaultRetain = 0.2;

/// In a group, they are called in every process.
struct TrainCallbacks {
  std::function<void(double fraction)> on_reading;                                 ///< Of each data file.
  std::function<void(const Adapter& adapter, const TrainingData& data)> on_start;  ///< Once all input is checked.
  std::function<void(const StepReport& step, const TrainingSummary& so_far)> on_step;
  std::function<void(std::int64_t step)> on_checkpoint;
  /// Asked after each step. If it says so in any process, the run saves a checkpoint and returns.
  std::function<bool()> should_stop;
};

/// Token rows to train. One that is left empty trains none.
struct RowChoice {
  std::vector<std::int64_t> ids;
  bool added = false;  ///< Also all those that edits added to the base.
  bool all = false;    ///< Whole tables.

  [[nodiscard]] bool empty() const { return ids.empty() && !added && !all; }
};

/// Each setting takes the place of the one in the adapter to start from.
struct LlopaRecipe {
  std::optional<std::int64_t> lower_k;
  std::optional<SystemPrefill> system_prefill;
  /// So many a layer: those of `start_from`, else of a llopa_specials.pt put in the folder, else drawn.
  std::optional<std::int64_t> specials;
};

/// What is unset takes the value that a resumed run had, or else the default of the task.
struct TrainOptions {
  std::optional<RowChoice> rows;  ///< By default, the tokens that edits added and the data holds.
  std::optional<Lora> lora;
  std::vector<std::string> modules;  ///< As in AdapterOptions.
  std::optional<EngramRecipe> engram;
  LlopaRecipe llopa;
  std::optional<AdapterFiles> start_from;  ///< An adapter to train further, with a fresh optimiser.
  /// Lets the data hold a chat template's tokens whose rows were never trained and will not train.
  bool allow_untrained_tokens = false;
  LoadOptions load;  ///< Where it leaves the dtype to be chosen, a resumed run keeps the one that it had.

  /// As in DataOptions.
  std::optional<std::int64_t> seq_len;
  std::optional<std::int64_t> max_len;
  std::vector<double> mix;

  TrainerOptions trainer;  ///< Its seed is that of all that is drawn: the adapter, the order of the data and dropout.

  /// Scored at step 0, every `eval_every` steps and at the end. The adapter that is written is that of the step, after
  /// step 0, with the lowest loss on it. See `DataFiles::beside`.
  std::optional<DataFiles> eval_data;
  std::optional<std::int64_t> eval_every;  ///< By default 20 times in a run, or fewer where that would take long.
  std::optional<std::int64_t> patience;    ///< The run ends after so many scores in a row with no new lowest loss.
  bool keep_last = false;                  ///< Writes the last step's adapter, and not the best.
  bool writes_report = true;               ///< FOLDER.report.html, with the curves, the scores and a few answers.
  std::optional<std::int64_t> save_every;  ///< The end and a stop are always saved.
  double save_minutes = 3;                 ///< The longest time without a checkpoint, to the next step.
  bool scores_new_tokens = true;           ///< At the end: see TrainResult::new_tokens.
  bool resume = false;
  WriteOptions write;
  TrainCallbacks callbacks;
  std::vector<LossTerm> terms;  ///< If there are any, they take the place of the cross-entropy.

  /// A model whose predictions are learned, in place of the labels: see Teacher. The data may then name no source, and
  /// the run is on texts and chats that the teacher writes.
  std::optional<Checkpoint> teacher;

  /// The share of the sequences that hold the model to what it predicted without the adapter, on `keep` or else on its
  /// own samples. By default none, or kDefaultRetain if there is `keep`.
  std::optional<double> retain;
  std::optional<DataFiles> keep;
  std::optional<bool> ngram_guide;  ///< Makes the cross-entropy an `ngram_guided_term`. By default not.
  /// Keeps the model able to copy: each document goes on with repeats of its own parts, of this share of its length.
  std::optional<double> drills;
  /// For pairs: see `sentence_vectors`. 0 takes as many as have 1 GiB of activations, and at least kDefaultChunkTokens.
  std::int64_t chunk_tokens = 0;
  std::optional<double> beta;  ///< For preferences: the higher, the nearer the model stays to its base. 0.1.
  /// For pairs: the loss on the first so many numbers of each vector is added, for each of these widths.
  std::vector<std::int64_t> matryoshka;

  [[nodiscard]] double retained_share() const { return retain.value_or(keep ? kDefaultRetain : 0); }

  /// Throws, naming the option, if one is out of range or two conflict.
  void validate() const;
};

/// How well a new token was learned, on a sample of the training data.
struct NewTokenScore {
  std::int64_t id = 0;
  std::string token;           ///< Its id in digits, if the tokenizer has none.
  std::int64_t due = 0;        ///< The places in the sample where it is the label.
  std::int64_t predicted = 0;  ///< Those where it has the largest logit.
};

struct TrainResult {
  TrainingSummary summary;  ///< Of the whole run, with what came before a resume.
  DataCounts data;
  std::optional<double> eval_loss;        ///< Of the adapter that was written, if its step was scored.
  bool stopped = false;                   ///< By `should_stop`, before its last step.
  Json plan;                              ///< See `Trainer::plan`.
  std::vector<NewTokenScore> new_tokens;  ///< Those that the data holds, by id. Empty if the run was stopped.

  std::int64_t written_step = 0;          ///< The step whose adapter the folder holds.
  std::optional<std::int64_t> best_step;  ///< Of those after step 0, the one with the lowest held-out loss.
  std::optional<double> first_eval_loss;  ///< At step 0.
  /// The task's own, such as "token_accuracy", beside `first_eval_loss` and beside `eval_loss`. Higher is better.
  std::map<std::string, double> first_eval_scores;
  std::map<std::string, double> eval_scores;
  bool out_of_patience = false;       ///< `patience` ended the run before its last step.
  std::filesystem::path report_file;  ///< Empty if none was written.

  /// Whether the run has ended with an adapter that is no better on the held-out data than it was at step 0.
  [[nodiscard]] bool got_worse() const {
    return !stopped && first_eval_loss && eval_loss && !(*eval_loss < *first_eval_loss);
  }
};

/// Trains an adapter for `base`. The model and the data decide what is learned: see docs/training.md. Writes the
/// adapter, metrics.jsonl and training_state.safetensors into `folder`, which must not hold a model, and whose other
/// files are untouched, and the report beside it. Nothing is written until all input is checked. In a group the first
/// process writes, and to resume all must see its folder. A result that `got_worse` is written too, with a warning.
TrainResult train(const Checkpoint& base, const DataFiles& data, const std::filesystem::path& folder,
                  const TrainOptions& options);

/// The same for a model that is loaded, so `options.load` is not read. If it has an adapter, that trains in place, and
/// the options must name no part. Otherwise it gets the one that they name, once the run has ended or stopped.
/// Either way it is left with the weights that were written.
TrainResult train(OpenModel& model, const DataFiles& data, const std::filesystem::path& folder,
                  const TrainOptions& options);

/// What `train` would do with these options.
struct TrainingPreview {
  Json plan;  ///< The one that the run would store.
  DataCounts data;
  /// Where each of the first examples is, and its text, with ⟦ and ⟧ around what is scored.
  std::vector<std::pair<std::string, std::string>> examples;
  std::int64_t shortest = 0;  ///< Of the examples, in tokens.
  std::int64_t median = 0;
  std::int64_t longest = 0;
  std::vector<std::pair<std::string, std::int64_t>> new_tokens;  ///< How often each occurs in an epoch.
  std::int64_t trained_values = 0;
  std::int64_t peak_bytes = 0;  ///< An estimate.
  std::int64_t steps_done = 0;  ///< By the run that would be resumed.
};

/// Loads the model and reads the data as `train` does, with its refusals, and writes nothing. `options` need name
/// nothing to train, unless they `resume` the run in `folder`.
TrainingPreview preview_training(const Checkpoint& base, const DataFiles& data, const TrainOptions& options,
                                 const std::filesystem::path& folder = {});
TrainingPreview preview_training(const OpenModel& model, const DataFiles& data, const TrainOptions& options,
                                 const std::filesystem::path& folder = {});

/// Each step's loss, from the metrics in a folder that `train` wrote. Empty if it has none.
std::vector<double> logged_losses(const std::filesystem::path& folder);

}  // namespace tokengraft
