#include "apply/edit_table.h"

#include <algorithm>
#include <mutex>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// Asks the initialiser once, when a row is first wanted.
class FreshRows {
 public:
  FreshRows(const VocabEdit& edit, Table table, const LazyTensor& old, std::uint64_t stream, bool tied, bool quantized)
      : initializer_(edit.initializer),
        ids_(edit.fresh_ids()),
        table_(std::move(table)),
        old_(old.rows(0, edit.old_token_rows)),
        stream_(stream),
        tied_(tied),
        quantized_(quantized) {}

  [[nodiscard]] std::int64_t count() const { return std::ssize(ids_); }

  at::Tensor read(std::int64_t begin, std::int64_t count) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!rows_.read) rows_ = make_rows();
      if (!held_.defined() || begin < held_from_ || begin + count > held_from_ + held_.size(0)) hold(begin, count);
      return held_.narrow(0, begin - held_from_, count);
    } catch (const Error& error) {
      fail(error.kind(), in_quotes(table_.name), ": ", error.what());
    }
  }

 private:
  /// Reads ahead, since fresh rows that lie between kept ones are asked for one at a time.
  void hold(std::int64_t begin, std::int64_t count) {
    constexpr std::int64_t kValuesAhead = 1 << 18;
    count = std::min(std::max(count, kValuesAhead / std::max<std::int64_t>(1, rows_.width)), this->count() - begin);
    auto rows = rows_.read(begin, count).to(scalar_type_of(old_.dtype()));
    if (!rows.isfinite().all().item<bool>())
      fail(ErrorKind::mismatch, "A new row is not finite in ", dtype_name(old_.dtype()), ".");
    held_ = std::move(rows);
    held_from_ = begin;
  }

  [[nodiscard]] RowSource make_rows() const {
    if (is_plain_float(old_.dtype()))
      return initializer_->make_rows({old_.row_source(), table_.role, ids_, stream_, tied_, quantized_});
    // Integers, such as the experts that a token is sent to, have no mean. New tokens take old tokens' rows in turn.
    const auto old = old_.load().reshape({old_.shape()[0], -1});
    return RowSource::of(old.index_select(0, at::tensor(ids_).remainder(old.size(0))));
  }

  std::shared_ptr<const RowInitializer> initializer_;
  std::vector<std::int64_t> ids_;
  Table table_;
  LazyTensor old_;
  std::uint64_t stream_;
  bool tied_;
  bool quantized_;
  std::mutex mutex_;
  RowSource rows_;
  at::Tensor held_;
  std::int64_t held_from_ = 0;
};

/// Exchanges `axis` with the first. That holds the tensor in memory, which suits the few, small ones that need it.
LazyTensor swap_with_first(const LazyTensor& tensor, std::int64_t axis) {
  if (axis == 0) return tensor;
  Shape shape = tensor.shape();
  std::swap(shape[0], shape[axis]);
  return LazyTensor::deferred(tensor.dtype(), shape, [tensor, axis] { return tensor.map().transpose(0, axis); });
}

}  // namespace

LazyTensor edit_table(const VocabEdit& edit, const Table& table, const LazyTensor& old, std::uint64_t stream, bool tied,
                      bool quantized) {
  const auto old_rows = swap_with_first(old, table.axis);
  const auto source = std::make_shared<FreshRows>(edit, table, old_rows, stream, tied, quantized);
  Shape shape = old_rows.shape();
  shape[0] = source->count();
  const auto fresh = LazyTensor::from_rows(
      old.dtype(), shape, [source](std::int64_t begin, std::int64_t count) { return source->read(begin, count); });

  Bytes bytes;
  std::int64_t fresh_used = 0;
  const auto breaks_run = [](std::int64_t a, std::int64_t b) { return b != (a == VocabEdit::kFresh ? a : a + 1); };
  for (auto run = edit.kept.begin(); run != edit.kept.end();) {
    const auto count = std::min(std::adjacent_find(run, edit.kept.end(), breaks_run), edit.kept.end() - 1) + 1 - run;
    const bool is_fresh = *run == VocabEdit::kFresh;
    bytes.append((is_fresh ? fresh.rows(fresh_used, count) : old_rows.rows(*run, count)).bytes());
    fresh_used += is_fresh ? count : 0;
    run += count;
  }
  shape[0] = edit.new_rows();
  return swap_with_first({old.dtype(), shape, bytes}, table.axis);
}

}  // namespace tokengraft
