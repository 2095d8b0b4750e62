#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/checksum.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "data/fingerprint.h"
#include "run/own_samples.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

/// Samples are written a lot at a time, when they are due, and each trains this often: writing one costs about as much
/// as training on it.
constexpr std::int64_t kLotSize = 32;
constexpr std::int64_t kUses = 2;
constexpr std::int64_t kSampleLength = 128;

/// At 1, a language in the old one's script costs the old one about 1% of its bits per byte.
constexpr double kRetentionWeight = 2;

/// An item is about as long as one of the data, and depends on its number alone.
BatchSource endless_samples(OwnSamples writer, std::int64_t seq_len, std::uint64_t seed) {
  struct Lot {
    std::int64_t number = -1;
    std::vector<OwnSamples::Ids> samples;
  };
  const auto each = std::max<std::int64_t>(seq_len / kSampleLength, 1);
  const auto batch = [=, writer = std::move(writer),
                      lot = std::make_shared<Lot>()](std::span<const std::int64_t> items) {
    std::vector<OwnSamples::Ids> documents;
    for (const auto item : items) {
      for (auto turn = item * each; turn < (item + 1) * each; ++turn) {
        if (const auto number = turn / (kLotSize * kUses); number != lot->number)
          *lot = {number,
                  writer.mixed(kLotSize, std::min(seq_len, kSampleLength), Fingerprint().add(seed).add(number).value)};
        documents.push_back(lot->samples[turn % kLotSize]);
      }
    }
    return Batch::of(PackedTokens::pack(documents));
  };
  // Each epoch is one item, and a new one.
  const auto order = [](std::int64_t epoch) { return std::vector{epoch}; };
  return {1, batch, order, {{"data", "own samples"}}};
}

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
  return run.options.retained_share() > 0 ? std::vector{own, retention(run)} : std::vector{own};
}

}  // namespace tokengraft
