#include <numeric>
#include <unordered_map>

#include <ATen/ATen.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/extend_gently.h"
#include "tokengraft/train/edit_cost.h"

#include "adapt/adapt_task.h"
#include "adapt/aligned_rows.h"
#include "adapt/foreign_tokens.h"
#include "adapt/held_out.h"
#include "adapt/translation_loss.h"
#include "objectives/vector_distance.h"

namespace tokengraft {
namespace {

/// Without a `count`: at most so many tokens, each of which joins its parts at least so often.
constexpr std::int64_t kMostTokens = 16000;
constexpr std::int64_t kLeastJoins = 3;

constexpr std::int64_t kTranslationsInBatch = 16;
constexpr std::size_t kComparedTexts = 1000;

/// So many examples, or a tenth of them, are not aligned, and choose between the starts.
constexpr std::int64_t kTrialExamples = 64;

at::Tensor unit_vectors(const Embedder& embedder, const std::vector<std::string>& texts) {
  return unit_rows(embedder.embed(texts).vectors);
}

/// A tokenizer spells the language that its model knows, and needs fewer tokens for it.
void warn_of_swapped_sides(const Checkpoint& model, const std::filesystem::path& file) {
  constexpr double kMostUnknownShare = 0.05;
  constexpr double kMostTokenRatio = 1.3;
  std::vector<std::string> sources;
  std::vector<std::string> translations;
  for (DocumentReader reader(file); auto record = reader.next();) {
    if (has_blank_side(*record)) continue;
    sources.push_back(std::move(record->text));
    translations.push_back(std::move(record->prompt));
    if (sources.size() == kComparedTexts) break;
  }
  const SentenceTokenizer tokenizer(model, read_decoder_config(model.config()).context);
  const auto measure = [&](const std::vector<std::string>& texts) {
    const auto encoded = tokenizer.encode(texts);
    double tokens = 0;
    for (const auto& ids : encoded.documents) tokens += static_cast<double>(ids.size());
    return std::pair(tokens, static_cast<double>(encoded.unknown) <= kMostUnknownShare * tokens);
  };
  const auto [source_tokens, spells_sources] = measure(sources);
  const auto [translation_tokens, spells_translations] = measure(translations);
  if (!spells_translations || (spells_sources && source_tokens <= kMostTokenRatio * translation_tokens)) return;
  warn(
      "The model's tokens fit the translations better than their sources, so the two may be swapped. \"source\" must "
      "be the language that the model knows. `columns` source=KEY,translation=KEY says which is which.");
}

/// Translations that search their sources.
class SourceSearch {
 public:
  SourceSearch(const std::filesystem::path& file, const Embedder& teacher) {
    std::unordered_map<std::string, std::int64_t> numbers;
    for (DocumentReader reader(file); auto record = reader.next();) {
      if (has_blank_side(*record)) continue;
      const auto [known, is_new] = numbers.try_emplace(record->text, std::ssize(sources_));
      if (is_new) sources_.push_back(std::move(record->text));
      own_.push_back(known->second);
      translations_.push_back(std::move(record->prompt));
    }
    old_ = unit_vectors(teacher, sources_);
  }

  /// Among the sources' old vectors.
  void judge(HeldOutScore& score, const Embedder& model) const { search(score, model, old_); }

  /// Among the vectors that `model` gives them.
  void judge_result(HeldOutScore& score, const Embedder& model) const {
    const auto sources = unit_vectors(model, sources_);
    score.source_cosine = mean_cosine(old_, sources);
    search(score, model, sources);
  }

 private:
  void search(HeldOutScore& score, const Embedder& model, const at::Tensor& sources) const {
    constexpr std::int64_t kQueriesAtOnce = 256;
    const auto queries = unit_vectors(model, translations_);
    const auto own = at::tensor(own_);
    std::vector<at::Tensor> nearest;
    for (const auto& some : queries.split(kQueriesAtOnce)) nearest.push_back(some.mm(sources.t()).argmax(1));
    score.found = at::cat(nearest).eq(own).to(at::kDouble).mean().item<double>();
    score.sources = sources.size(0);
    score.cosine = mean_cosine(old_.index_select(0, own), queries);
  }

  std::vector<std::string> translations_;
  std::vector<std::string> sources_;  ///< Distinct.
  std::vector<std::int64_t> own_;     ///< For each translation, its place in `sources_`.
  at::Tensor old_;
};

/// An embedding model learns tokens for a language, and gives its sentences the vectors of their sources.
class TranslationTask final : public AdaptTask {
  using AdaptTask::AdaptTask;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {});
    options.load.head = false;
    return short_run(std::move(options), kTranslationsInBatch, 0);
  }

  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override {
    return TrainingData(std::make_shared<TranslationExamples>(files, base, source_, model, options));
  }

  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override { return adapting_schedule(run, {}); }

  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override { return translation_loss(run); }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override { return translation_objective(run); }

  [[nodiscard]] VocabEdit learn(const Corpus& corpus, const ExtendOptions& given) const override {
    warn_of_swapped_sides(source_, corpus.files.front());
    auto options = given;
    const bool chooses = options_.extend.count == kChosenCount;
    if (chooses) options.count = kMostTokens;
    return extend_beside(source_, corpus, sources_in(corpus.files.front()), options,
                         chooses ? std::optional(kLeastJoins) : std::nullopt);
  }

  [[nodiscard]] RowChoice rows(const Checkpoint& extended, const Path& corpus) const override {
    return {.ids = foreign_tokens(extended, corpus)};
  }

  /// The aligned rows are much the better start, unless the model knows the language already.
  void start(const Adapter& adapter, const TrainingData& data) const override {
    const at::NoGradGuard no_grad;
    if (!options_.extend.init.is("auto") || !adapter.table_rows() || data.size() < 2) return;
    const auto& rows = *adapter.table_rows();
    const auto given = rows.base.weight.rows(at::tensor(rows.ids).to(rows.values.device())).to(rows.values.dtype());
    if (!rows.values.equal(given)) return;  // A resumed run has trained them.
    std::vector<std::int64_t> trial(std::clamp<std::int64_t>(data.size() / 10, 1, kTrialExamples));
    std::iota(trial.begin(), trial.end(), 0);
    const auto term = loss({source_, {.chunk_tokens = kDefaultChunkTokens}, adapter.model(), nullptr, data});
    const auto distance = [&] {
      return term.sum_of_batch(adapter.model(), data.batch(trial), {adapter.hooks()}).item<double>();
    };
    const double before = distance();
    rows.values.copy_(aligned_rows(rows, dynamic_cast<const TranslationExamples&>(data.store()), std::ssize(trial)));
    if (!(distance() < before)) rows.values.copy_(given);
  }

  [[nodiscard]] bool takes_translations() const override { return true; }

  void require_scorable(const Path& text) const override { require_lines(text); }

  const SourceSearch& held_out_search(const Path& text) {
    if (!held_out_) held_out_.emplace(text, Embedder(source_, {}, source_load()));
    return *held_out_;
  }

  void judge(HeldOutScore& score, const Checkpoint& model, const Path& text, const LoadOptions& load,
             const std::optional<Lora>& lora) override {
    const Embedder embedder(model, {}, load);
    if (lora) (void)Adapter(embedder.model(), {.lora = lora});
    held_out_search(text).judge(score, embedder);
    judged_tokens_ = score.tokens;
  }

  void judge_result(AdaptResult& result, const Checkpoint& model, const JudgedTexts& texts) override {
    const Embedder now(model, {}, result_load());
    held_out_search(texts.held_out).judge_result(*result.after, now);
    if (texts.further.empty()) return;
    const Embedder teacher(source_, {}, source_load());
    for (std::size_t i = 0; i < texts.further.size(); ++i) {
      const auto& text = texts.further[i];
      auto& [file, before, after] = result.others[i];
      if (holds_translations(text)) {
        const SourceSearch search(text, teacher);
        search.judge(before, teacher);
        search.judge_result(after, now);
      } else {
        const auto lines = sample_lines(Corpus{{text}}, kComparedTexts);
        before.cosine = 1;
        after.cosine = mean_cosine(unit_vectors(teacher, lines), unit_vectors(now, lines));
      }
    }
  }

  /// The sources take as long as their translations. The rest is for `start`.
  [[nodiscard]] double tokens_to_compare() const override {
    constexpr double kTokensToStart = 20000;
    return static_cast<double>(judged_tokens_) + kTokensToStart;
  }

  std::optional<SourceSearch> held_out_;
  std::int64_t judged_tokens_ = 0;  ///< Of the last text that was judged.
};

}  // namespace

std::unique_ptr<AdaptTask> translation_task(const Checkpoint& source, const AdaptOptions& options) {
  return std::make_unique<TranslationTask>("translations", source, options);
}

}  // namespace tokengraft
