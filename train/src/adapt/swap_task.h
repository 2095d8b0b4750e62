#pragma once

#include "adapt/decoder_judging.h"

namespace tokengraft {

/// A decoder takes the tokenizer of `options.tokenizer`, and learns from its old self; a draft learns from that model.
class SwapTask final : public DecoderAdaptTask {
 public:
  /// The corpus may name no source. Refuses the options that are for learning tokens.
  SwapTask(const Checkpoint& source, const DataFiles& corpus, const AdaptOptions& options);

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override;
  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override;
  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override;
  [[nodiscard]] Objective objective(const TrainingRun& run) const override;
  [[nodiscard]] std::optional<Objective> retention(const TrainingRun& run) const override;
  [[nodiscard]] double tokens_to_compare() const override;
  [[nodiscard]] RowChoice rows(const Checkpoint& transplanted, const Path& corpus) const override;

  /// What shapes the transplanted model, beside the settings of every run.
  [[nodiscard]] Json settings() const;

  /// Has the teacher write what the result is judged on into the run's `folder`: held-out text if there is none, and
  /// for a draft the answers that it is to guess.
  void write_probes(const Path& folder) const;

  /// The transplant. With `init=auto`, its rows start in the way that scores best on the held-out text.
  [[nodiscard]] VocabEdit plan(const Path& folder);

  /// The share of the teacher's greedy tokens, in those answers, that `draft` would have chosen too.
  [[nodiscard]] static double acceptance(const Checkpoint& draft, const Path& folder, const LoadOptions& load);

  static constexpr const char* kAnswersFile = "answers.jsonl";

 private:
  [[nodiscard]] const Checkpoint& teacher() const { return options_.draft ? *options_.tokenizer : source_; }

  bool has_corpus_;
  std::unique_ptr<Task> taught_;
};

}  // namespace tokengraft
