#pragma once

#include "tokengraft/surgery/report.h"
#include "tokengraft/train/adapt.h"

#include "tasks/task.h"

namespace tokengraft {

/// The run's copies of the texts that a result is judged on.
struct JudgedTexts {
  std::filesystem::path held_out;
  std::vector<std::filesystem::path> further;  ///< The sources of `eval_data` after the first.
  std::optional<std::filesystem::path> kept;   ///< Text to keep that did not train.
};

/// A task that `adapt` teaches new tokens by, with what it does before and after training.
class AdaptTask : public Task {
 public:
  using Path = std::filesystem::path;

  AdaptTask(const char* title, Checkpoint source, const AdaptOptions& options)
      : Task(title), source_(std::move(source)), options_(options) {}

  /// The text to learn tokens from: `corpus`, or a part of it that this writes to `spare`.
  [[nodiscard]] virtual Path learnable(const Path& corpus, const Path& /*spare*/) const { return corpus; }

  /// Plans the new tokens. If the caller gave no count, `options` have the usual one.
  [[nodiscard]] virtual VocabEdit learn(const Corpus& corpus, const ExtendOptions& options) const {
    return extend(source_, corpus, options);
  }

  /// The rows of the `edited` model that train, beside the new ones.
  [[nodiscard]] virtual RowChoice rows(const Checkpoint& /*edited*/, const Path& /*corpus*/) const { return {}; }

  /// May give the adapter better weights to start from. It is called before the first step of a resumed run too.
  virtual void start(const Adapter&, const TrainingData&) const {}

  /// Whether it learns from translations, and is judged on them.
  [[nodiscard]] virtual bool takes_translations() const { return false; }

  /// Throws if `judge` could make nothing of that text. It runs no model.
  virtual void require_scorable(const Path& /*text*/) const {}

  /// Adds its own figure for the model on that text. Refuses a model that `lora` does not fit.
  virtual void judge(HeldOutScore& score, const Checkpoint& model, const Path& text, const LoadOptions& load,
                     const std::optional<Lora>& lora) = 0;

  /// Adds its own figure to `result.after`, and to both sides of `result.others`, which are as yet those of
  /// `texts.further`. Adds what became of the source's other skills, if the task can tell.
  virtual void judge_result(AdaptResult& result, const Checkpoint& model, const JudgedTexts& texts) = 0;

  /// Beside scoring the held-out and further texts, `judge_result` takes about as long as scoring this many tokens.
  [[nodiscard]] virtual double tokens_to_compare() const { return 0; }

  /// How a model is loaded to be judged. What the CPU only scores stays exact.
  [[nodiscard]] LoadOptions source_load() const {
    auto load = options_.training.load;
    if (load.dtype.is_automatic() && load.device.is_cpu()) load.dtype = at::kFloat;
    return load;
  }

  /// The result holds the rounded weights that trained, and 4 bits again would round most of the LoRA away.
  [[nodiscard]] LoadOptions result_load() const {
    auto load = source_load();
    if (load.weights == Quantization::q4) load.weights = Quantization::q8;
    return load;
  }

  std::string sample;  ///< A sentence of the new language, from when the corpus has been split.

 protected:
  /// `options`, with the defaults of a short run.
  static TrainOptions short_run(TrainOptions options, std::int64_t batch_size, std::int64_t lora_rank) {
    if (!options.lora) options.lora = Lora{.rank = lora_rank};
    if (options.lora->rank == 0) options.lora.reset();
    options.trainer.batch_size = options.trainer.batch_size.value_or(batch_size);
    // A short run has few steps, in which the gradient changes much, so its averages must be short too.
    if (!options.trainer.adamw) options.trainer.adamw = {.beta1 = 0.7, .beta2 = 0.95};
    options.scores_new_tokens = false;
    return options;
  }

  Checkpoint source_;
  const AdaptOptions& options_;
};

/// A decoder learns the next token.
std::unique_ptr<AdaptTask> language_task(const Checkpoint& source, const AdaptOptions& options);

/// An embedding model learns to give lines with new tokens the vectors that they had.
std::unique_ptr<AdaptTask> vector_task(const Checkpoint& source, const AdaptOptions& options);

/// An embedding model learns to give translations the vectors of their sources.
std::unique_ptr<AdaptTask> translation_task(const Checkpoint& source, const AdaptOptions& options);

/// The `require_scorable` of both.
void require_lines(const std::filesystem::path& text);

/// Text that the source writes, to stand for what it is used for.
std::vector<std::string> own_texts(const Checkpoint& source, const LoadOptions& options, std::uint64_t seed);

/// Of a finished run: all but the title and the sample.
Report report_of(const AdaptResult& result, bool had_text_to_keep);

}  // namespace tokengraft
