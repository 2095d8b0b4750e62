#include "tokengraft/train/training_data.h"

#include "tokengraft/core/error.h"

#include "data/example_store.h"
#include "data/shuffle.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kDefaultSeqLen = 512;
constexpr std::int64_t kMaxPassTokens = 1 << 20;
constexpr std::int64_t kMaxPassRecords = 1 << 14;

}  // namespace

std::int64_t DataOptions::seq_len_for(std::int64_t context) const {
  const auto length = seq_len.value_or(std::min(context, kDefaultSeqLen));
  if (length < 2 || length > context)
    fail(ErrorKind::usage, "`seq_len` must be from 2 to ", context, ", the model's context.");
  return length;
}

std::int64_t TrainingData::size() const { return std::ssize(store_->ends) - 1; }
const DataCounts& TrainingData::counts() const { return store_->counts; }
std::int64_t TrainingData::seq_len() const { return store_->seq_len; }

std::int64_t TrainingData::occurrences(std::int64_t id) const {
  return id >= 0 && id < std::ssize(store_->occurrences) ? store_->occurrences[id] : 0;
}

TrainingData::operator BatchSource() const {
  // Where batches vary by the epoch, an item's number also tells its epoch.
  const auto stride = store_->layout.varies_by_epoch ? size() : 0;
  const auto batch_of = [*this, stride](std::span<const std::int64_t> items) {
    if (stride == 0 || items.empty()) return batch(items);
    std::vector<std::int64_t> sequences;
    for (const auto item : items) sequences.push_back(item % stride);
    return batch(sequences, items.front() / stride);
  };
  const auto order_of = [*this, stride](std::int64_t epoch) {
    auto items = order(epoch);
    for (auto& item : items) item += epoch * stride;
    return items;
  };
  BatchSource source{size(), batch_of, order_of, {{"data", concat(std::hex, store_->fingerprint.value)}}};
  if (store_->layout.packs) source.settings["seq_len"] = seq_len();
  return source;
}

void TrainingData::require_fit(const Decoder& model, const AdapterChoice& adapter, std::int64_t batch_size) const {
  store_->require_fit(model, adapter, batch_size);
  if (!store_->layout.packs && batch_size > kMaxPassRecords)
    fail(ErrorKind::limit, "`batch_size` is over the limit of ", kMaxPassRecords, " pairs.");
  if (store_->layout.packs && batch_size * seq_len() > kMaxPassTokens) {
    fail(ErrorKind::limit, "`batch_size` times `seq_len` is over the limit of ", kMaxPassTokens,
         " tokens in one pass. `grad_accum` gives the same update in less memory.");
  }
}

std::vector<std::int64_t> TrainingData::order(std::int64_t epoch) const {
  return epoch_order(size(), store_->seed, epoch);
}

Batch TrainingData::batch(std::span<const std::int64_t> sequences, std::int64_t epoch) const {
  for (const auto sequence : sequences) {
    if (sequence < 0 || sequence >= size())
      fail(ErrorKind::usage, "There is no sequence ", sequence, " among the data's ", size(), ".");
  }
  return store_->batch(sequences, epoch);
}

}  // namespace tokengraft
