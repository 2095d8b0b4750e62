#include "merge/rounding_meter.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {

RowChange replaced_by(const LazyTensor& values) {
  return [values](const at::Tensor& before, std::int64_t begin) {
    return values.rows(begin, before.size(0)).load().to(at::kFloat);
  };
}

LazyTensor RoundingMeter::changed(const std::string& name, const LazyTensor& before, DType dtype, RowChange change,
                                  ChangeKind kind) {
  // Kept by row, as a row on the border of two blocks is computed twice.
  const auto sizes = at::zeros({before.shape()[0], 4});
  const auto read = [=, change = std::move(change)](std::int64_t begin, std::int64_t count) {
    auto old = before.rows(begin, count).load().to(at::kFloat);
    const auto exact = change(old, begin);
    auto rounded = exact.to(scalar_type_of(dtype));
    const auto row_sizes = sizes.narrow(0, begin, count);
    row_sizes.select(1, 0).copy_(at::linalg_vector_norm(old.sub_(exact), 2, 1));
    const auto error = old.copy_(rounded).sub_(exact).abs_();
    row_sizes.select(1, 1).copy_(at::linalg_vector_norm(error, 2, 1));
    if (!row_sizes.select(1, 2).copy_(error.amax(1)).isfinite().all().item<bool>()) {
      fail(ErrorKind::mismatch, "With the adapter, ", in_quotes(name), " holds NaN, or values too large for ",
           dtype_name(dtype), ". Check the adapter, or choose a `dtype` with a wider range.");
    }
    row_sizes.select(1, 3).fill_(1);
    return rounded;
  };
  return (entries_[name] = {LazyTensor::from_rows(dtype, before.shape(), read), sizes, kind}).values;
}

double RoundingMeter::measure() const {
  for (const auto& [name, entry] : entries_) {
    const auto rows = entry.values.shape()[0];
    const auto step = std::max<std::int64_t>(1, (1 << 21) / entry.values.shape()[1]);
    for (std::int64_t begin = 0; begin < rows; begin += step) {
      const auto count = std::min(step, rows - begin);
      if (!entry.sizes.narrow(0, begin, count).select(1, 3).all().item<bool>())
        (void)entry.values.rows(begin, count).load();
    }
  }
  double worst = 0;
  for (const auto kind : {ChangeKind::rows, ChangeKind::lora, ChangeKind::modules})
    worst = std::max(worst, report_of([=](const Entry& entry) { return entry.kind == kind; }).relative_rounding);
  return worst;
}

MergeReport RoundingMeter::report() const {
  return report_of([](const Entry&) { return true; });
}

MergeReport RoundingMeter::report_of(const std::function<bool(const Entry&)>& counts) const {
  std::vector<at::Tensor> parts;
  for (const auto& item : entries_) {
    if (counts(item.second)) parts.push_back(item.second.sizes);
  }
  if (parts.empty()) return {};
  const auto sizes = at::cat(parts).to(at::kDouble);
  const auto change = sizes.select(1, 0).norm().item<double>();
  return {.tensors_changed = std::ssize(parts),
          .largest_rounding = sizes.select(1, 2).max().item<double>(),
          .relative_rounding = change == 0 ? 0 : sizes.select(1, 1).norm().item<double>() / change};
}

void warn_of_rounding(const MergeReport& report) {
  if (report.relative_rounding <= kNotableRounding) return;
  warn(concat("Rounding to the stored dtype is ", std::llround(100 * report.relative_rounding),
              "% the size of what the adapter changed. Merge with `dtype=f32` to keep all of it."));
}

}  // namespace tokengraft
