#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/train/loss.h"

namespace tokengraft {

/// A Trainer's loss is the sum of its terms. Each is `weight` times its `sum` over all the batches of a step, in all
/// processes, divided by its own `count` over them. So the way in which a step is split changes nothing,
/// unless a term compares the items of a batch, as the contrastive one does.
struct LossTerm {
  std::string name;                                 ///< In a StepReport. No two are the same.
  std::function<at::Tensor(const Pass& pass)> sum;  ///< A scalar.
  double weight = 1;
  std::function<double(const Batch& batch)> count;  ///< By default, the batch's labels.
  /// In place of `sum`, for a term that runs the model in its own way.
  std::function<at::Tensor(const std::shared_ptr<const Decoder>& model, const Batch& batch, const PassOptions& pass)>
      sum_of_batch;
};

LossTerm cross_entropy_term(double weight = 1);

/// KL to the model without its adapter.
LossTerm kl_term(double weight = 1, const KlOptions& options = {});

/// Data as numbered items, such as sequences or examples, of which a batch takes `batch_size`.
struct BatchSource {
  std::int64_t size = 0;  ///< The items in an epoch.

  /// Packs those items. If equal numbers give equal batches, a run resumes exactly; a stream may ignore them.
  std::function<Batch(std::span<const std::int64_t> items)> batch;

  /// The `size` numbers of that epoch's items, in order. By default they are shuffled by the Trainer's seed.
  std::function<std::vector<std::int64_t>(std::int64_t epoch)> order;

  Json settings = Json::object();  ///< What tells this data from other. A saved run resumes only with the same.
};

/// Data, and what is learned from it.
struct Objective {
  BatchSource data;
  std::vector<LossTerm> terms = {cross_entropy_term()};
  double share = 1;  ///< Of a run's items, against the other objectives' shares. An epoch is the first one's.
};

/// The cross-entropy on batches of `data`, with the gradient of a softer target: the label, mixed with what trigram
/// counts of all of `data` predict there. The counts get the weight that they deserve beside the model on each few
/// hundred labels, so they lead while it knows little, and fade as it learns.
LossTerm ngram_guided_term(const BatchSource& data, const Decoder& model);

}  // namespace tokengraft
