#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/contrastive.h"

#include "data/sentence_examples.h"
#include "scores/retrieval.h"
#include "tasks/task.h"

namespace tokengraft {
namespace {

/// Each pair's positive is a negative for the others, so a batch must not be small.
constexpr std::int64_t kDefaultPairs = 32;

/// An example is an anchor, its positive and any negatives.
class PairExamples final : public ExampleStore {
 public:
  PairExamples(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model, const DataOptions& options)
      : ExampleStore(files, model, options,
                     {.packs = false, .has_labels = false, .sides = {"anchor", "positive", "negative"}}) {
    const auto limit = options.max_len ? options.max_len : options.seq_len;
    const SentenceTokenizer queries(base, model.context, {.max_len = limit, .role = TextRole::query});
    const SentenceTokenizer documents(base, model.context, {.max_len = limit, .role = TextRole::document});
    const bool read_alike = queries.prompt() == documents.prompt() && queries.frame() == documents.frame();
    max_len = documents.max_len();
    LineReader reader(files);
    while (const auto pair = reader.next()) {
      if (pair->form != DocumentForm::pair)
        fail(ErrorKind::usage, reader.place(pair->line),
             R"( is no {"anchor", "positive"} pair, and pairs train alone.)");
      auto candidates = pair->negatives;
      candidates.insert(candidates.begin(), pair->text);
      auto [texts, truncated, unknown] = documents.encode(candidates);
      const auto anchor = queries.encode({&pair->prompt, 1});
      texts.insert(texts.begin(), anchor.documents.front());
      if (anchor.truncated + truncated > 0) note_truncated(reader, pair->line);
      if (options.on_progress) options.on_progress(reader.progress());
      const auto tokens = stored_texts(texts);
      if (tokens.empty() || pair->prompt.empty() || pair->text.empty()) {
        note_skipped(reader, pair->line);
        continue;
      }
      require_rows(tokens, documents, model.vocab_size, reader, pair->line);
      keep(tokens, reader, pair->line);
      const auto key = text_key(read_alike ? texts[0] : documents.encode({&pair->prompt, 1}).documents[0]);
      if (!note_contrasts(texts, key) && first_without_negative_.empty())
        first_without_negative_ = reader.place(pair->line);
    }
    finish(files, options);
  }

  /// A pair comes once however often it is named.
  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t /*epoch*/) const override {
    std::vector<Sentences> pairs;
    std::vector<std::uint64_t> keys;
    std::set<std::uint64_t> taken;
    for (const auto sequence : sequences) {
      const std::uint64_t begin = examples[sequence].begin;
      if (!taken.insert(begin).second) continue;
      pairs.push_back(texts_in(tokens_of(sequence)));
      keys.push_back(std::ranges::lower_bound(anchor_keys_, std::pair(begin, std::uint64_t{0}))->second);
    }
    // The end of an epoch may leave one pair alone. It borrows the next one's positive as its negative.
    if (pairs.size() == 1 && pairs[0].size() == 2) {
      const auto next = texts_in(tokens_of((sequences[0] + 1) % examples.size()));
      pairs[0].insert(pairs[0].end(), next.begin() + 1, next.end());
    }
    auto made = pair_batch(std::move(pairs));
    std::ranges::copy(keys, made.texts.begin());
    return made;
  }

  void require_fit(const Decoder&, const AdapterChoice&, std::int64_t batch_size) const override {
    if (!has_negatives_ && !(anchors_differ_ && positives_differ_)) {
      fail(ErrorKind::usage, name, " has only one ", positives_differ_ ? "anchor" : "positive",
           ", so nothing can serve as a negative and the loss would be 0. Give more pairs, or give them a "
           "\"negative\".");
    }
    if (batch_size == 1 && !first_without_negative_.empty()) {
      fail(ErrorKind::usage, "A pair's negatives are the other texts of its batch, and ", first_without_negative_,
           " has none of its own, so with `batch_size` 1 its loss would be 0. Raise `batch_size`; `chunk_tokens` "
           "bounds the memory.");
    }
  }

 private:
  /// For the pair that was kept last. Returns whether it brings a negative of its own.
  bool note_contrasts(const Sentences& texts, std::uint64_t anchor) {
    const auto positive = text_key(texts[1]);
    if (anchor_keys_.empty()) first_positive_ = positive;
    anchor_keys_.emplace_back(std::uint64_t{examples.back().begin}, anchor);
    anchors_differ_ = anchors_differ_ || anchor != anchor_keys_.front().second;
    positives_differ_ = positives_differ_ || positive != first_positive_;
    const bool brings_one = std::ranges::any_of(std::span(texts).subspan(2), [&](const auto& ids) {
      return text_key(ids) != positive && text_key(ids) != anchor;
    });
    has_negatives_ = has_negatives_ || brings_one;
    return brings_one;
  }

  /// By where a pair begins in the token file: the `text_key` that its anchor would have as a positive.
  std::deque<std::pair<std::uint64_t, std::uint64_t>> anchor_keys_;
  std::string first_without_negative_;
  std::uint64_t first_positive_ = 0;
  bool has_negatives_ = false;
  bool anchors_differ_ = false;
  bool positives_differ_ = false;
};

/// Bool [anchors, candidates]: those that are known to match the anchor, other than its own positive.
at::Tensor false_negatives(const Batch& batch) {
  const auto& texts = batch.texts;
  const auto candidates = std::span(texts).subspan(batch.pairs);
  std::map<std::uint64_t, std::set<std::uint64_t>> matches;
  for (std::int64_t i = 0; i < batch.pairs; ++i) matches[texts[i]].insert({texts[i], candidates[i]});
  const auto found = at::empty({batch.pairs, std::ssize(candidates)}, at::kBool);
  auto entries = found.accessor<bool, 2>();
  for (std::int64_t i = 0; i < batch.pairs; ++i) {
    const auto& own = matches[texts[i]];
    for (std::int64_t j = 0; j < std::ssize(candidates); ++j) entries[i][j] = j != i && own.contains(candidates[j]);
  }
  return found;
}

at::Tensor cosines_between(const at::Tensor& anchors, const at::Tensor& candidates) {
  return unit_rows(anchors).mm(unit_rows(candidates).t());
}

at::Tensor summed_choice_loss(const at::Tensor& anchors, const at::Tensor& candidates, const Batch& batch) {
  const auto scores = cosines_between(anchors, candidates) * kContrastiveScale;
  return -scores.masked_fill(false_negatives(batch).to(scores.device()), -HUGE_VAL).log_softmax(1).diagonal().mean() *
         batch.pairs;
}

/// Any model learns to give an anchor a vector that is nearer to its positive's than to the others' in the batch.
struct PairsTask final : TaskOn<PairExamples> {
  using TaskOn::TaskOn;

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {});
    options.load.head = false;
    options.scores_new_tokens = false;
    return options;
  }

  [[nodiscard]] TrainerOptions schedule(const TrainingRun& run) const override {
    auto sized = run;
    auto& batch_size = sized.options.trainer.batch_size;
    batch_size = std::min(batch_size.value_or(kDefaultPairs), run.data.size());
    return Task::schedule(sized);
  }

  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override {
    const auto head_for = [&](TextRole role) {
      const SentenceTokenizer tokenizer(run.base, run.model->config().context, {.role = role});
      return read_sentence_head(run.base, &tokenizer);
    };
    const auto sum = [queries = head_for(TextRole::query), documents = head_for(TextRole::document),
                      chunk = run.options.chunk_tokens](const auto& model, const Batch& batch, PassOptions pass) {
      const auto& tokens = batch.tokens;
      if (queries.skipped == documents.skipped) {
        const auto vectors = sentence_vectors(model, queries, tokens, pass, chunk);
        return summed_choice_loss(vectors.slice(0, 0, batch.pairs), vectors.slice(0, batch.pairs), batch);
      }
      // Each side leaves a prompt of its own out of the pooling.
      const auto anchors = sentence_vectors(model, queries, tokens.document(0, batch.pairs), pass, chunk);
      if (pass.dropout_seed) pass.dropout_seed = Fingerprint().add(*pass.dropout_seed).value;
      const auto candidates = tokens.document(batch.pairs, std::ssize(tokens.lengths) - batch.pairs);
      return summed_choice_loss(anchors, sentence_vectors(model, documents, candidates, pass, chunk), batch);
    };
    return {.name = "contrastive", .count = pair_count, .sum_of_batch = sum};
  }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override {
    auto made = Task::objective(run);
    made.data.settings["pass_pairs"] = run.options.trainer.pass_sequences();
    return made;
  }

  [[nodiscard]] PassSize pass_size(const TrainingRun& run) const override {
    const auto whole = run.options.trainer.pass_sequences() * run.data.store().lengths.rbegin()->first;
    return {std::min(run.options.chunk_tokens, whole), "Lower `chunk_tokens` or `max_len`."};
  }

  /// A static model has nothing to load.
  [[nodiscard]] OpenModel open(const Checkpoint& base, const std::optional<AdapterFiles>& adapter,
                               const LoadOptions& load, const LlopaChoice& llopa) const override {
    if (is_static_model(base) && adapter) fail(ErrorKind::usage, "A static model takes no `adapter`.");
    if (is_static_model(base)) return {base};
    auto headless = load;
    headless.head = false;
    return open_model(base, adapter, headless, llopa);
  }

  [[nodiscard]] TaskScores score(const OpenModel& model, const DataFiles& data,
                                 const EvaluateOptions& options) const override {
    take_only({.beta = options.beta}, {});
    refuse_generate(options);
    return score_retrieval(model, data, options);
  }

  [[nodiscard]] Json held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const override {
    const auto& options = run.options;
    if (!options.eval_data || !can_be_read_again(*options.eval_data)) return Task::held_out_scores(run, held_out);
    const auto tell = [&](double fraction) {
      if (held_out.on_progress) held_out.on_progress(fraction);
    };
    auto loss = Task::held_out_scores(run, {held_out.trainer, held_out.data, [&](double part) { tell(part / 2); }});
    // The search would blame the model for what is the trainer's to report.
    if (!std::isfinite(loss.at("loss").get<double>())) return loss;
    auto scores = score_retrieval({run.base, run.model}, *options.eval_data,
                                  {.seq_len = options.max_len ? options.max_len : options.seq_len,
                                   .on_progress = [&](double part, const Evaluation&) { tell((1 + part) / 2); },
                                   .adapter = run.adapter})
                      .values;
    for (const auto* key : {"queries", "documents", "seconds"}) scores.erase(key);
    scores.update(loss);
    return scores;
  }
};

}  // namespace

std::unique_ptr<Task> pairs_task() { return std::make_unique<PairsTask>("pairs"); }

at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale) {
  if (anchors.dim() != 2 || candidates.dim() != 2 || anchors.size(1) != candidates.size(1) ||
      anchors.size(0) > candidates.size(0))
    fail(ErrorKind::mismatch, "Anchors ", anchors.sizes(), " need as many candidates of their width, or more, not ",
         candidates.sizes(), ".");
  return -(cosines_between(anchors, candidates) * scale).log_softmax(1).diagonal().mean();
}

}  // namespace tokengraft
