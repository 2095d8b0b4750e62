#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/documents.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/extend_gently.h"
#include "tokengraft/train/edit_cost.h"
#include "tokengraft/train/embedder.h"

#include "adapt/adapt_task.h"
#include "data/sentence_examples.h"
#include "loop/stopwatch.h"
#include "objectives/vector_distance.h"

namespace tokengraft {
namespace {

/// Of the corpus's bytes. Stray symbols stay below it, and a script that the model lacks does not.
constexpr double kMostUnknown = 0.05;

constexpr std::int64_t kLinesInBatch = 8;
constexpr std::size_t kComparedLines = 2000;

/// What a run can teach in which the source reads `tokens`. A line's vector moves in proportion to the share of its
/// tokens that is saved, by a factor that falls with training to a floor. So these keep the cosine about the same for
/// any budget. They were set on all-MiniLM-L6-v2.
GentleLimits teachable(double tokens) {
  constexpr double kMostSaved = 1.0 / 3;
  constexpr double kTokensForHalf = 25'000;  // Of that saving.
  constexpr double kLeastMeetings = 20;      // With each new token.
  return {.most_saved = kMostSaved / (1 + std::sqrt(kTokensForHalf / tokens)), .least_saved = kLeastMeetings / tokens};
}

/// Copies the text of `corpus` to `target`, less what the model reads as its unknown token: it has no vectors for that,
/// so no token may be learned from it. Refuses if that is much of the text. Returns whether there was any.
bool copy_readable_text(const Checkpoint& model, const std::filesystem::path& corpus,
                        const std::filesystem::path& target) {
  const SentenceTokenizer reader(model, read_decoder_config(model.config()).context);
  if (!reader.unknown_id()) return false;
  std::ofstream file(target, std::ios::binary);
  double all = 0;
  double unknown = 0;
  std::string first;
  Corpus{{corpus}}.for_each_passage([&](const Passage& passage) {
    const auto [ids, spans] = reader.tokenizer().encode_with_spans(passage.text, {.add_special_tokens = false});
    std::string text(passage.text);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != reader.unknown_id()) continue;
      const auto size = spans[i].end - spans[i].begin;
      if (first.empty()) first = text.substr(spans[i].begin, size);
      text.replace(spans[i].begin, size, size, '\n');
      unknown += static_cast<double>(size);
    }
    file << (passage.continues || all == 0 ? "" : "\n") << text;
    all += static_cast<double>(text.size());
  });
  if (!file.flush()) fail(ErrorKind::io, "Cannot write ", target, ": ", std::strerror(errno), ".");
  if (unknown > kMostUnknown * all) {
    fail(ErrorKind::unsupported, "The model reads ", std::llround(100 * unknown / all),
         "% of the corpus as its unknown token, ",
         std::string(reader.tokenizer().token_of(*reader.unknown_id()).value_or("")), ", beginning with ",
         in_quotes(first),
         ". adapt teaches new tokens the vectors that their text had, and this text had none of its own. Start from a "
         R"(multilingual model, or give {"source", "translation"} records, from which it learns the language.)");
  }
  if (unknown > 0)
    notify(concat("No token is learned from text that the model cannot spell, such as ", in_quotes(first), "."));
  return unknown > 0;
}

/// Each line with a new token, paired with its own ids in the source's vocabulary.
class RespelledLines final : public ExampleStore {
 public:
  RespelledLines(const DataFiles& files, const Checkpoint& base, const Checkpoint& source, const DecoderConfig& model,
                 const DataOptions& options)
      : ExampleStore(files, model, options, {.packs = false, .has_labels = false}) {
    const EmbedOptions reading{.max_len = options.max_len ? options.max_len : options.seq_len};
    const SentenceTokenizer now(base, model.context, reading);
    const SentenceTokenizer before(source, model.context, reading);
    max_len = now.max_len();
    LineReader reader(files);
    while (const auto line = reader.next()) {
      require_text(*line, reader);
      const auto text = before.kept_text(line->text);
      const Sentences both{now.encode({&text, 1}).documents[0], before.encode({&text, 1}).documents[0]};
      if (options.on_progress) options.on_progress(reader.progress());
      const auto tokens = stored_texts(both);
      if (both[0] == both[1] || tokens.empty()) continue;
      require_rows(tokens, now, model.vocab_size, reader, line->line);
      keep(tokens, reader, line->line);
    }
    finish(files, options);
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t /*epoch*/) const override {
    std::vector<Sentences> pairs;
    for (const auto sequence : sequences) pairs.push_back(texts_in(tokens_of(sequence)));
    return pair_batch(std::move(pairs));
  }
};

at::Tensor line_vectors(const Embedder& embedder, const std::filesystem::path& text) {
  return unit_rows(embedder.embed(sample_lines(Corpus{{text}}, kComparedLines)).vectors);
}

class VectorTask final : public AdaptTask {
  using AdaptTask::AdaptTask;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {});
    options.load.head = false;
    return short_run(std::move(options), kLinesInBatch, 0);
  }

  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override {
    return TrainingData(std::make_shared<RespelledLines>(files, base, source_, model, options));
  }

  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override { return adapting_schedule(run, {}); }

  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override {
    const SentenceTokenizer tokenizer(run.base, run.model->config().context);
    const auto sum = [head = read_sentence_head(run.base, &tokenizer), chunk = run.options.chunk_tokens](
                         const auto& model, const Batch& batch, const PassOptions& pass) {
      const auto vectors = sentence_vectors(model, head, batch.tokens.document(0, batch.pairs), pass, chunk);
      const auto targets = [&] {
        const at::NoGradGuard no_grad;
        return sentence_vectors(model, head, batch.tokens.document(batch.pairs, batch.pairs), {.adapter = none}, chunk);
      }();
      return summed_distance(vectors, targets);
    };
    return {.name = "vector_matching", .count = pair_count, .sum_of_batch = sum};
  }

  [[nodiscard]] Path learnable(const Path& corpus, const Path& spare) const override {
    return copy_readable_text(source_, corpus, spare) ? spare : corpus;
  }

  /// About how many tokens the source will read while the new ones train. It goes by a trial on a few lines.
  [[nodiscard]] double tokens_in_budget(const Corpus& corpus) const {
    constexpr std::size_t kTrialLines = 32;
    constexpr double kPassesInStep = 3;  // One of the source; one forward and back on fewer tokens; and all else.
    const auto lines = sample_lines(corpus, kTrialLines);
    const Embedder embedder(source_, {}, options_.training.load);
    (void)embedder.embed(std::span(lines).first(lines.size() / 8));  // The first pass also reads the weights in.
    const Stopwatch trial;
    const auto tokens = static_cast<double>(embedder.embed(lines).tokens);
    const auto trainer = settled(options_.training).trainer;
    if (trainer.minutes) return tokens / trial.seconds() * *trainer.minutes * 60 / kPassesInStep;
    std::int64_t corpus_lines = 0;
    corpus.for_each_passage(
        [&](const Passage& passage) { corpus_lines += 1 + std::ranges::count(passage.text, '\n'); });
    return tokens * static_cast<double>(trainer.run_sequences(corpus_lines)) /
           static_cast<double>(std::max<std::size_t>(lines.size(), 1));
  }

  [[nodiscard]] VocabEdit learn(const Corpus& corpus, const ExtendOptions& options) const override {
    if (options_.extend.count != kChosenCount) return extend_gently(source_, corpus, options, std::nullopt);
    return extend_gently(source_, corpus, options, teachable(std::max(tokens_in_budget(corpus), 1.0)));
  }

  void require_scorable(const Path& text) const override { require_lines(text); }

  void judge(HeldOutScore& score, const Checkpoint& model, const Path& text, const LoadOptions& load,
             const std::optional<Lora>& lora) override {
    const Embedder embedder(model, {}, load);
    if (lora) (void)Adapter(embedder.model(), {.lora = lora});
    const auto vectors = line_vectors(embedder, text);
    if (!old_vectors_.defined())
      old_vectors_ = model.path == source_.path ? vectors : line_vectors(Embedder(source_, {}, source_load()), text);
    score.cosine = mean_cosine(old_vectors_, vectors);
  }

  void judge_result(AdaptResult& result, const Checkpoint& model, const JudgedTexts& texts) override {
    judge(*result.after, model, texts.held_out, result_load(), std::nullopt);
    if (texts.further.empty()) return;
    const Embedder before(source_, {}, source_load());
    const Embedder after(model, {}, result_load());
    for (std::size_t i = 0; i < texts.further.size(); ++i) {
      const auto& text = texts.further[i];
      result.others[i].before.cosine = 1;
      result.others[i].after.cosine = mean_cosine(line_vectors(before, text), line_vectors(after, text));
    }
  }

  at::Tensor old_vectors_;  ///< Of the held-out lines.
};

}  // namespace

void require_lines(const std::filesystem::path& text) {
  if (sample_lines(Corpus{{text}}, 1).empty()) fail(ErrorKind::usage, "It has no line to compare the vectors on.");
}

std::unique_ptr<AdaptTask> vector_task(const Checkpoint& source, const AdaptOptions& options) {
  if (options.prune || options.training.retained_share() > 0)
    fail(ErrorKind::unsupported,
         "`prune`, `retain` and `keep` do not apply to an embedding model: text without a new token keeps its vector. "
         "Run 'prune' on the result.");
  return std::make_unique<VectorTask>("respelled", source, options);
}

}  // namespace tokengraft
