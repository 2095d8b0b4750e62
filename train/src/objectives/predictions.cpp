#include "objectives/predictions.h"

#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"

#include "objectives/head_reducer.h"

namespace tokengraft {
namespace {

/// For each row, whether its label is the first of its largest logits, as in greedy decoding.
at::Tensor are_likeliest(const at::Tensor& logits, const at::Tensor& labels) {
  if (!logits.is_cpu()) return logits.argmax(1) == labels;
  // On the CPU, argmax takes one number at a time, and amax a vector.
  const auto own = logits.gather(1, labels.unsqueeze(1)).squeeze(1);
  const auto hits = own == logits.amax(1);
  auto is_hit = hits.accessor<bool, 1>();
  const auto ids = labels.accessor<std::int64_t, 1>();
  for (std::int64_t row = 0; row < ids.size(0); ++row) {
    if (is_hit[row] && ids[row] > 0) is_hit[row] = logits[row].narrow(0, 0, ids[row]).amax().lt(own[row]).item<bool>();
  }
  return hits;
}

}  // namespace

Evaluation predictions_of(const Pass& pass) {
  const auto labels =
      detail::upload(pass.batch().labels, pass.model()->device()).index_select(0, pass.labelled_places());
  const auto hits = labels.new_zeros({});
  const auto chunk_loss = [&](at::Tensor& logits, std::int64_t first, bool differentiate) {
    const auto own = labels.narrow(0, first, logits.size(0));
    hits.add_(are_likeliest(logits, own).sum());
    return detail::softmax_loss(logits, own, differentiate, pass.model()->ops());
  };
  const auto losses = reduce_over_head(pass, chunk_loss, Reduction::per_token);
  return {.nats = losses.cpu().sum(at::kDouble).item<double>(),
          .tokens = labels.size(0),
          .hits = hits.item<std::int64_t>()};
}

void add_predictions(Evaluation& total, const std::shared_ptr<const Decoder>& model, const Batch& batch,
                     const AdapterChoice& adapter) {
  const at::NoGradGuard no_grad;
  const detail::ProductChoice choice(model->precision(), detail::Products::as_for_many);
  const auto own = predictions_of({model, batch, {adapter}});
  if (!std::isfinite(own.nats))
    fail(ErrorKind::damaged, "The model's logits are not finite. 'tokengraft doctor MODEL' looks for the cause.");
  total.nats += own.nats;
  total.tokens += own.tokens;
  total.hits += own.hits;
}

}  // namespace tokengraft
