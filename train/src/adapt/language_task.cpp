#include "tokengraft/io/tokenizer_files.h"

#include "adapt/decoder_judging.h"

namespace tokengraft {
namespace {

constexpr double kDrills = 0.1;

struct LanguageTask final : DecoderAdaptTask {
  using DecoderAdaptTask::DecoderAdaptTask;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    const bool reads_plain_text = !options.llopa.lower_k && !options.llopa.specials;
    options.retain = options.retain.value_or(reads_plain_text ? kDefaultRetain : 0);
    options.drills = options.drills.value_or(reads_plain_text ? kDrills : 0);
    options.ngram_guide = options.ngram_guide.value_or(options.terms.empty());
    return next_token_task()->settled(short_decoder_run(std::move(options)));
  }

  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override {
    return next_token_task()->read(files, base, model, options);
  }

  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override {
    return adapting_schedule(run, load_tokenizer(run.base).encode(sample));
  }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override { return next_token_task()->objective(run); }
};

}  // namespace

std::unique_ptr<AdaptTask> language_task(const Checkpoint& source, const AdaptOptions& options) {
  return std::make_unique<LanguageTask>(next_token_task()->name, source, options);
}

}  // namespace tokengraft
