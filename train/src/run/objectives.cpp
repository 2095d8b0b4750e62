#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/checksum.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "run/own_samples.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

/// At 1, a language in the old one's script costs the old one about 1% of its bits per byte.
constexpr double kRetentionWeight = 2;

/// The teacher gives new tokens no probability, which is no lesson where one is due.
BatchSource without_labels(BatchSource data, const std::vector<std::int64_t>& ids) {
  data.batch = [whole = data.batch, unknown = at::tensor(ids, at::kLong)](std::span<const std::int64_t> items) {
    auto batch = whole(items);
    batch.labels = batch.labels.masked_fill(at::isin(batch.labels, unknown), kNoLabel);
    return batch;
  };
  return data;
}

/// Holds the model to what it predicts without the adapter.
Objective retention(const TrainingRun& run) {
  const auto& keep = run.options.keep;
  if (run.model->schedule({run.adapter}))
    fail(ErrorKind::unsupported, "`retain` needs a pass over plain text, which LLoPA has not. Pass `retain=0`.");
  const auto unknown = recorded_new_ids(run.base);
  auto term = kl_term(kRetentionWeight, {.unknown_ids = unknown});
  term.name = "retention";
  auto data = keep
                  ? without_labels(TrainingData(*keep, run.base, run.model->config(), reading_of(run.options)), unknown)
                  : endless_samples({run.model, run.base, unknown}, run.data.seq_len(), run.options.trainer.seed);
  return {std::move(data), {std::move(term)}, run.options.retained_share()};
}

}  // namespace

std::vector<Objective> objectives_of(const Task& task, const TrainingRun& run) {
  auto own = task.objective(run);
  own.share = 1 - run.options.retained_share();
  own.data.settings.update({{"task", task.name}, {"model_checksum", checksum(run.base.tensors)}});
  if (run.options.retained_share() == 0) return {own};
  const auto tasks = task.retention(run);
  return {own, tasks ? *tasks : retention(run)};
}

}  // namespace tokengraft
