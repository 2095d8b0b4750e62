#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/train/training_data.h"

#include "objectives/copy_drills.h"
#include "objectives/head_reducer.h"
#include "objectives/ngram_counts.h"

namespace tokengraft {
namespace {

/// The n-grams' distributions for some labels, on the device.
struct Guesses {
  at::Tensor places;         ///< Of the entries, in the flattened logits.
  at::Tensor probabilities;  ///< Of the entries.
  at::Tensor rest;           ///< [n]: what goes to the unigrams.
  at::Tensor labels;         ///< [n, 1]
  at::Tensor of_labels;      ///< [n]: the labels' whole probabilities.
};

Guesses guess(const NgramCounts& counts, std::span<const NgramCounts::Trigram> seen, const at::TensorOptions& options) {
  std::vector<std::int64_t> places;
  std::vector<std::int64_t> labels;
  std::vector<float> probabilities;
  std::vector<float> rest;
  std::vector<float> of_labels;
  std::vector<NgramCounts::Entry> entries;
  for (const auto& trigram : seen) {
    entries.clear();
    rest.push_back(counts.predict(trigram, entries));
    of_labels.push_back(rest.back() * counts.unigrams()[trigram[2]]);
    for (const auto& [id, probability] : entries) {
      places.push_back(std::ssize(labels) * std::ssize(counts.unigrams()) + id);
      probabilities.push_back(probability);
      if (id == trigram[2]) of_labels.back() += probability;
    }
    labels.push_back(trigram[2]);
  }
  const auto device = options.device();
  const auto numbers = [&](const auto& list) { return detail::upload(at::tensor(list), device).to(options); };
  return {detail::upload(places, device), numbers(probabilities), numbers(rest),
          detail::upload(labels, device).unsqueeze(1), numbers(of_labels)};
}

/// The n-grams' weight in the mixture with the model that predicts these labels best, by expectation maximisation.
/// It is 0 where `guided` is.
at::Tensor best_shares(const at::Tensor& of_ngrams, const at::Tensor& of_model, const at::Tensor& guided) {
  constexpr int kRounds = 8;
  auto share = of_model.new_full({}, 0.5);
  for (int round = 0; round < kRounds; ++round) {
    const auto part = share * of_ngrams;
    share = (guided * part / (part + (1 - share) * of_model).clamp_min(1e-30)).sum() / guided.sum().clamp_min(1);
  }
  return share * guided;
}

/// For each label, 0 if its document has had the last two tokens before, and otherwise 1.
at::Tensor after_new_pairs(const Batch& batch) {
  const auto ids = batch.tokens.ids.accessor<std::int64_t, 1>();
  std::vector<float> is_new;
  for (const auto length : batch.tokens.lengths) {
    std::set<std::pair<std::int64_t, std::int64_t>> pairs;
    for (std::int64_t i = 0; i < length; ++i) {
      const auto place = std::ssize(is_new);
      is_new.push_back(i == 0 || pairs.emplace(ids[place - 1], ids[place]).second ? 1 : 0);
    }
  }
  return at::tensor(is_new).masked_select(batch.labels.ne(kNoLabel));
}

LossTerm guided_term(const BatchSource& data, const Decoder& model, bool spares_repeats) {
  const auto counts = std::make_shared<const NgramCounts>(data, model.config().vocab_size);
  const auto sum = [=, unigrams = at::tensor(counts->unigrams()).to(model.device())](const Pass& pass) {
    const auto seen = NgramCounts::trigrams_of(pass.batch());
    const auto guided = spares_repeats ? after_new_pairs(pass.batch()) : at::ones({std::ssize(seen)});
    const auto chunk_loss = [&](at::Tensor& logits, std::int64_t first, bool differentiate) {
      logits = detail::log_softmax_in_place(logits);
      const auto guesses = guess(*counts, std::span(seen).subspan(first, logits.size(0)), logits.options());
      auto losses = logits.gather(1, guesses.labels).squeeze(1).neg_();
      if (!differentiate) return losses;
      const auto shares =
          best_shares(guesses.of_labels, (-losses).exp(), guided.narrow(0, first, logits.size(0)).to(logits.options()));
      logits.exp_().addcmul_((-shares * guesses.rest).unsqueeze(1), unigrams);
      logits.view(-1).index_add_(0, guesses.places,
                                 -shares.take(guesses.places.floor_divide(logits.size(1))) * guesses.probabilities);
      logits.scatter_add_(1, guesses.labels, (shares - 1).unsqueeze(1));
      return losses;
    };
    return reduce_over_head(pass, chunk_loss, Reduction::sum);
  };
  return {"ngram_guided", sum};
}

}  // namespace

LossTerm ngram_guided_term(const BatchSource& data, const Decoder& model) { return guided_term(data, model, false); }

LossTerm ngram_guided_term_beside_drills(const BatchSource& data, const Decoder& model) {
  return guided_term(data, model, true);
}

}  // namespace tokengraft
