#include <ATen/ATen.h>

#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/train/training_data.h"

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
  return {at::tensor(places).to(device), at::tensor(probabilities).to(options), at::tensor(rest).to(options),
          at::tensor(labels).to(device).unsqueeze(1), at::tensor(of_labels).to(options)};
}

/// The n-grams' weight in the mixture with the model that predicts these labels best, by expectation maximisation.
at::Tensor best_share(const at::Tensor& of_ngrams, const at::Tensor& of_model) {
  constexpr int kRounds = 8;
  auto share = of_model.new_full({}, 0.5);
  for (int round = 0; round < kRounds; ++round) {
    const auto part = share * of_ngrams;
    share = (part / (part + (1 - share) * of_model).clamp_min(1e-30)).mean();
  }
  return share;
}

}  // namespace

LossTerm ngram_guided_term(const BatchSource& data, const Decoder& model) {
  const auto counts = std::make_shared<const NgramCounts>(data, model.config().vocab_size);
  const auto sum = [counts, unigrams = at::tensor(counts->unigrams()).to(model.device())](const Pass& pass) {
    const auto seen = NgramCounts::trigrams_of(pass.batch());
    const auto chunk_loss = [&](at::Tensor& logits, std::int64_t first, bool differentiate) {
      logits = detail::log_softmax_in_place(logits);
      const auto guesses = guess(*counts, std::span(seen).subspan(first, logits.size(0)), logits.options());
      auto losses = logits.gather(1, guesses.labels).squeeze(1).neg_();
      if (!differentiate) return losses;
      const auto share = best_share(guesses.of_labels, (-losses).exp());
      logits.exp_().addcmul_((-share * guesses.rest).unsqueeze(1), unigrams);
      logits.view(-1).index_add_(0, guesses.places, -share * guesses.probabilities);
      logits.scatter_add_(1, guesses.labels, (share - 1).expand_as(guesses.labels));
      return losses;
    };
    return reduce_over_head(pass, chunk_loss, Reduction::sum);
  };
  return {"ngram_guided", sum};
}

}  // namespace tokengraft
