#include <algorithm>
#include <random>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "data/sentence_examples.h"
#include "loop/stopwatch.h"
#include "objectives/predictions.h"
#include "scores/score_text.h"
#include "tasks/task.h"

namespace tokengraft {
namespace {

/// Lines in windows of `seq_len`. What is `scored` may be hidden.
class MaskedExamples final : public ExampleStore {
 public:
  MaskedExamples(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model, const DataOptions& options)
      : ExampleStore(files, model, options, {.varies_by_epoch = true}) {
    if (!model.has_head) {
      fail(ErrorKind::unsupported,
           "Plain text trains an encoder through its masked-language head, and this model stores none. ",
           R"(Give {"anchor", "positive"} pairs, or use 'adapt' to teach it new tokens from text.)");
    }
    const SentenceTokenizer framing(base, model.context, {.prompt = "", .max_len = seq_len});
    const auto& tokenizer = framing.tokenizer();
    const auto mask = tokenizer.id_of(special_token_roles(base)["mask"]);
    if (!mask)
      fail(ErrorKind::not_found, "The tokenizer has no mask token, which an encoder needs to learn from plain text.");
    mask_id_ = *mask;
    id_count_ = std::min(tokenizer.id_count(), model.vocab_size);
    max_len = framing.max_len();

    LineReader reader(files);
    const auto before = framing.frame().first.size();
    while (const auto line = reader.next()) {
      require_text(*line, reader);
      const auto ids = tokenizer.encode(line->text, {.add_special_tokens = false});
      for (auto rest = std::span(ids); !rest.empty();) {
        const auto window = rest.first(std::min<std::size_t>(rest.size(), framing.room()));
        rest = rest.subspan(window.size());
        std::vector<StoredToken> tokens;
        for (const auto id : framing.framed(window)) {
          const bool inside = tokens.size() >= before && tokens.size() < before + window.size();
          tokens.push_back({static_cast<std::uint32_t>(id), inside ? 1U : 0U, 0});
        }
        require_rows(tokens, framing, model.vocab_size, reader, line->line);
        keep(tokens, reader, line->line);
      }
      if (options.on_progress) options.on_progress(reader.progress());
    }
    finish(files, options);
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const override {
    Sentences inputs;
    std::vector<std::int64_t> labels;
    for (const auto sequence : sequences) {
      for (auto i = ends[sequence]; i < ends[sequence + 1]; ++i)
        inputs.push_back(masked(tokens_of(i), Fingerprint().add(seed).add(epoch).add(i).value, labels));
    }
    return {PackedTokens::pack(inputs), at::tensor(labels)};
  }

 private:
  /// BERT's: 15% of the tokens are labelled, and at least one. Of those 80% become the mask, and 10% any token.
  /// Returns the ids, and appends to `labels`.
  std::vector<std::int64_t> masked(Tokens example, std::uint64_t draw, std::vector<std::int64_t>& labels) const {
    std::mt19937_64 random(draw);
    auto left = std::ranges::count_if(example, is_scored);
    auto wanted = std::max<std::int64_t>((15 * left + static_cast<std::int64_t>(random() % 100)) / 100, 1);
    std::vector<std::int64_t> ids;
    for (const auto token : example) {
      const bool chosen = token.scored != 0 && static_cast<std::int64_t>(random() % left--) < wanted;
      wanted -= chosen ? 1 : 0;
      labels.push_back(chosen ? std::int64_t{token.id} : kNoLabel);
      const auto tenth = chosen ? random() % 10 : 0;
      ids.push_back(tenth == 0   ? std::int64_t{token.id}
                    : tenth == 1 ? static_cast<std::int64_t>(random() % id_count_)
                                 : mask_id_);
    }
    return ids;
  }

  std::int64_t mask_id_ = 0;
  std::int64_t id_count_ = 0;
};

/// An encoder learns to fill in hidden tokens.
struct MaskedTask final : TaskOn<MaskedExamples> {
  using TaskOn::TaskOn;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {"terms"});
    return options;
  }

  [[nodiscard]] TaskScores score(const OpenModel& open, const DataFiles& files,
                                 const EvaluateOptions& options) const override {
    take_only({.beta = options.beta}, {});
    refuse_generate(options);
    const auto data = read(files, open.checkpoint, open.model->config(), {.seq_len = options.seq_len});
    const Stopwatch clock;
    Evaluation result;
    for (std::int64_t sequence = 0; sequence < data.size(); ++sequence) {
      add_predictions(result, open.model, data.batch(std::span(&sequence, 1)), options.adapter);
      result.seconds = clock.seconds();
      if (options.on_progress)
        options.on_progress(static_cast<double>(sequence + 1) / static_cast<double>(data.size()), result);
    }
    return prediction_scores(result);
  }

  [[nodiscard]] Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const override {
    return held_out.prediction_scores(run.options.trainer.group, run.model->device());
  }
};

}  // namespace

std::unique_ptr<Task> masked_task() { return std::make_unique<MaskedTask>("masked"); }

}  // namespace tokengraft
