#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/contrastive.h"

#include "data/sentence_examples.h"
#include "scores/retrieval.h"
#include "tasks/on_vectors.h"

namespace tokengraft {
namespace {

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
      require_pair(*pair, reader, /*scored=*/false);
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

/// I64 [n]: the places in [anchors, candidates] of those that are known to match the anchor, but for its own positive.
at::Tensor false_negatives(const Batch& batch) {
  const auto& texts = batch.texts;
  const auto candidates = std::span(texts).subspan(batch.pairs);
  std::map<std::uint64_t, std::vector<std::int64_t>> copies;
  for (std::int64_t j = 0; j < std::ssize(candidates); ++j) copies[candidates[j]].push_back(j);
  std::map<std::uint64_t, std::set<std::uint64_t>> matches;
  for (std::int64_t i = 0; i < batch.pairs; ++i) matches[texts[i]].insert({texts[i], candidates[i]});
  std::vector<std::int64_t> places;
  for (std::int64_t i = 0; i < batch.pairs; ++i) {
    for (const auto match : matches[texts[i]]) {
      for (const auto j : copies[match]) {
        if (j != i) places.push_back(i * std::ssize(candidates) + j);
      }
    }
  }
  return at::tensor(places, at::kLong);
}

at::Tensor scaled_cosines(const at::Tensor& anchors, const at::Tensor& candidates, double scale) {
  return (unit_rows(anchors) * scale).mm(unit_rows(candidates).t());
}

at::Tensor choice_loss(const at::Tensor& scores) { return -scores.log_softmax(1).diagonal().mean(); }

/// Any model learns to give an anchor a vector that is nearer to its positive's than to the others' in the batch.
struct PairsTask final : TaskOn<PairExamples, TaskOnVectors> {
  PairsTask() : TaskOn("pairs", Kind{"contrastive", TextRole::query, TextRole::document, loss_of, score_retrieval}) {}

  static VectorLoss loss_of(const Batch& batch) {
    return [known = false_negatives(batch)](const at::Tensor& anchors, const at::Tensor& candidates) {
      const auto scores = scaled_cosines(anchors, candidates, kContrastiveScale);
      if (known.numel() == 0) return choice_loss(scores);
      return choice_loss(
          scores.flatten().index_fill(0, detail::upload(known, scores.device()), -HUGE_VAL).view_as(scores));
    };
  }
};

}  // namespace

std::unique_ptr<Task> pairs_task() { return std::make_unique<PairsTask>(); }

at::Tensor contrastive_loss(const at::Tensor& anchors, const at::Tensor& candidates, double scale) {
  if (anchors.dim() != 2 || candidates.dim() != 2 || anchors.size(1) != candidates.size(1) ||
      anchors.size(0) > candidates.size(0))
    fail(ErrorKind::mismatch, "Anchors ", anchors.sizes(), " need as many candidates of their width, or more, not ",
         candidates.sizes(), ".");
  return choice_loss(scaled_cosines(anchors, candidates, scale));
}

}  // namespace tokengraft
