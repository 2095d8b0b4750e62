#include <algorithm>
#include <array>
#include <bit>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/contrastive.h"

#include "data/sentence_examples.h"
#include "scores/correlation.h"
#include "tasks/on_vectors.h"

namespace tokengraft {
namespace {

/// An example is two texts, which have a score.
class ScoredExamples final : public ExampleStore {
 public:
  ScoredExamples(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model, const DataOptions& options)
      : ExampleStore(files, model, options,
                     {.packs = false, .has_labels = false, .sides = {"sentence1", "sentence2"}}) {
    const SentenceTokenizer tokenizer(base, model.context,
                                      {.max_len = options.max_len ? options.max_len : options.seq_len});
    max_len = tokenizer.max_len();
    LineReader reader(files);
    while (const auto pair = reader.next()) {
      require_pair(*pair, reader, /*scored=*/true);
      const auto encoded = tokenizer.encode(std::array{pair->prompt, pair->text});
      if (encoded.truncated > 0) note_truncated(reader, pair->line);
      if (options.on_progress) options.on_progress(reader.progress());
      const auto tokens = stored_texts(encoded.documents);
      if (tokens.empty() || pair->prompt.empty() || pair->text.empty()) {
        note_skipped(reader, pair->line);
        continue;
      }
      require_rows(tokens, tokenizer, model.vocab_size, reader, pair->line);
      keep(tokens, reader, pair->line);
      scores_.push_back({examples.back().begin, *pair->score});
      fingerprint.add(std::bit_cast<std::uint64_t>(*pair->score));
    }
    finish(files, options);
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> sequences, std::int64_t /*epoch*/) const override {
    std::vector taken(sequences.begin(), sequences.end());
    // The end of an epoch may leave one pair alone. It is compared with the next one.
    if (taken.size() == 1) taken.push_back((taken[0] + 1) % std::ssize(examples));
    std::vector<Sentences> pairs;
    std::vector<double> scores;
    for (const auto sequence : taken) {
      pairs.push_back(texts_in(tokens_of(sequence)));
      const std::uint64_t begin = examples[sequence].begin;
      scores.push_back(std::ranges::lower_bound(scores_, begin, {}, &Scored::begin)->score);
    }
    auto made = pair_batch(std::move(pairs));
    made.scores = std::move(scores);
    return made;
  }

  void require_fit(const Decoder&, const AdapterChoice&, std::int64_t batch_size) const override {
    if (std::ranges::all_of(scores_, [&](const Scored& each) { return each.score == scores_.front().score; }))
      refuse_equal_scores(name);
    if (batch_size == 1) {
      fail(ErrorKind::usage,
           "A scored pair is compared with the others of its batch, so `batch_size` must be at least "
           "2. `chunk_tokens` bounds the memory.");
    }
  }

 private:
  struct Scored {
    std::uint64_t begin;  ///< Of the pair in the token file.
    double score;
  };

  std::deque<Scored> scores_;
};

/// Any model learns to give pairs cosines that are in the order of their scores.
struct ScoredPairsTask final : TaskOn<ScoredExamples, TaskOnVectors> {
  ScoredPairsTask()
      : TaskOn("scored pairs", Kind{"cosent", TextRole::any, TextRole::any, loss_of, score_correlation}) {}

  static VectorLoss loss_of(const Batch& batch) {
    return [scores = at::tensor(batch.scores, at::kDouble)](const at::Tensor& firsts, const at::Tensor& seconds) {
      return cosent_loss(firsts, seconds, scores);
    };
  }
};

}  // namespace

std::unique_ptr<Task> scored_pairs_task() { return std::make_unique<ScoredPairsTask>(); }

at::Tensor cosent_loss(const at::Tensor& first, const at::Tensor& second, const at::Tensor& scores, double scale) {
  if (first.dim() != 2 || first.sizes() != second.sizes() || scores.sizes() != first.sizes().slice(0, 1))
    fail(ErrorKind::mismatch, "Each pair needs two vectors of one width and a score, but there are ", first.sizes(),
         ", ", second.sizes(), " and ", scores.sizes(), ".");
  const auto [falling, order] = (-scores.detach().to(at::kCPU, at::kDouble)).sort(/*stable=*/std::optional(true), 0);
  if (falling.isnan().any().item<bool>()) fail(ErrorKind::usage, "A score is NaN.");
  const auto pick = [](const at::Tensor& values, const at::Tensor& places) {
    return values.index_select(0, detail::upload(places, values.device()));
  };
  const auto cosines = pick((unit_rows(first) * unit_rows(second)).sum(1) * scale, order);
  // In that order, the pairs with a higher score than a pair's are the first `higher`, so one running sum serves all.
  const auto higher = at::searchsorted(falling, falling);
  const auto outranked = higher.nonzero().flatten();
  const auto terms = pick(cosines, outranked) + pick((-cosines).logcumsumexp(0), pick(higher, outranked) - 1);
  return at::constant_pad_nd(terms, {0, 1}).logsumexp(0);
}

}  // namespace tokengraft
