#include "adapt/translation_loss.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/train/contrastive.h"

#include "objectives/vector_distance.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kRivals = 2048;
constexpr double kRankingWeight = 0.15;

/// Runs the two sides of a run's batches.
class BothSides {
 public:
  explicit BothSides(const TrainingRun& run) : model_(run.model), chunk_tokens_(run.options.chunk_tokens) {
    const SentenceTokenizer tokenizer(run.base, model_->config().context);
    head_ = read_sentence_head(run.base, &tokenizer);
    if (!run.adapter || !run.adapter->table_rows()) return;
    const auto is_rows = [](const TrainedTensor& tensor) { return tensor.group == RateGroup::table_rows; };
    if (std::ranges::all_of(run.adapter->trained_tensors(), is_rows))
      only_rows_ = at::tensor(run.adapter->table_rows()->ids, at::kLong);
  }

  [[nodiscard]] at::Tensor old_vectors(const Batch& batch) const {
    const at::NoGradGuard no_grad;
    return sentence_vectors(model_, head_, sources_of(batch), {.adapter = none}, chunk_tokens_);
  }

  /// The translations', and then the sources' unless the adapter cannot move them.
  [[nodiscard]] at::Tensor new_vectors(const Batch& batch, const PassOptions& pass) const {
    const bool moves_sources = !only_rows_.defined() || at::isin(sources_of(batch).ids, only_rows_).any().item<bool>();
    const auto texts = moves_sources ? batch.tokens : batch.tokens.document(0, batch.pairs);
    return sentence_vectors(model_, head_, texts, pass, chunk_tokens_);
  }

 private:
  static PackedTokens sources_of(const Batch& batch) { return batch.tokens.document(batch.pairs, batch.pairs); }

  std::shared_ptr<const Decoder> model_;
  std::int64_t chunk_tokens_;
  SentenceHead head_;
  at::Tensor only_rows_;  ///< The ids that train. Undefined if anything else does.
};

/// The old vectors of the sources, each made once. They are made in fixed blocks, so that a resumed run rounds alike.
class OldVectors {
 public:
  OldVectors(BothSides sides, TrainingData data) : sides_(std::move(sides)), data_(std::move(data)) {}

  at::Tensor of(const Batch& batch) {
    constexpr std::int64_t kMostKept = std::int64_t{1} << 17;
    return data_.size() > kMostKept ? sides_.old_vectors(batch) : kept(batch.items);
  }

  /// Those of the first examples, with length 1.
  const at::Tensor& rivals() {
    if (!rivals_.defined()) rivals_ = unit_rows(kept(examples_from(0, kRivals)));
    return rivals_;
  }

 private:
  [[nodiscard]] std::vector<std::int64_t> examples_from(std::int64_t first, std::int64_t most) const {
    std::vector<std::int64_t> examples(std::min(most, data_.size() - first));
    std::iota(examples.begin(), examples.end(), first);
    return examples;
  }

  at::Tensor kept(const std::vector<std::int64_t>& items) {
    constexpr std::int64_t kBlock = 16;
    std::vector<at::Tensor> vectors;
    for (const auto item : items) {
      const auto example = item % data_.size();  // An item tells its epoch too.
      const auto first = example - example % kBlock;
      auto& block = blocks_[first];
      if (!block.defined()) block = sides_.old_vectors(data_.batch(examples_from(first, kBlock)));
      vectors.push_back(block[example - first]);
    }
    return at::stack(vectors);
  }

  BothSides sides_;
  TrainingData data_;
  std::map<std::int64_t, at::Tensor> blocks_;
  at::Tensor rivals_;
};

/// `vectors` has one or two for each target.
at::Tensor distance_of_sides(const at::Tensor& vectors, const at::Tensor& targets) {
  return summed_distance(vectors, targets.repeat({vectors.size(0) / targets.size(0), 1}));
}

/// The KL between a target's and its vector's softmax over their cosines to the targets and the `rivals`, summed. The
/// distance alone draws a doubtful vector to the mean, where many sources are as near as its own. Both are 0 at the
/// target, so a rival that says the same does no harm.
at::Tensor summed_ranking_loss(const at::Tensor& vectors, const at::Tensor& targets, const at::Tensor& rivals) {
  const auto own = unit_rows(targets);
  const auto candidates = at::cat({own, rivals}).t();
  const auto wanted = (own.mm(candidates) * kContrastiveScale).log_softmax(1);
  const auto given = (unit_rows(vectors).mm(candidates) * kContrastiveScale).log_softmax(1);
  return (wanted.exp() * (wanted - given)).sum();
}

}  // namespace

LossTerm translation_loss(const TrainingRun& run) {
  const auto sum = [sides = BothSides(run)](const auto&, const Batch& batch, const PassOptions& pass) {
    return distance_of_sides(sides.new_vectors(batch, pass), sides.old_vectors(batch));
  };
  return {.name = "vector_matching", .count = pair_count, .sum_of_batch = sum};
}

Objective translation_objective(const TrainingRun& run) {
  const BothSides sides(run);
  const auto sum = [sides, old = std::make_shared<OldVectors>(sides, run.data)](const auto&, const Batch& batch,
                                                                                const PassOptions& pass) {
    const at::Tensor targets = old->of(batch);
    const at::Tensor vectors = sides.new_vectors(batch, pass);
    return distance_of_sides(vectors, targets) +
           kRankingWeight * summed_ranking_loss(vectors.slice(0, 0, batch.pairs), targets, old->rivals());
  };
  Objective made{run.data, {{.name = "translations", .count = pair_count, .sum_of_batch = sum}}};
  // The examples lie shuffled. Taken as they lie, they need no block that a short run would use little of.
  made.data.order = [shuffled = made.data.order](std::int64_t epoch) {
    auto items = shuffled(epoch);
    if (epoch == 0) std::ranges::sort(items);
    return items;
  };
  return made;
}

}  // namespace tokengraft
