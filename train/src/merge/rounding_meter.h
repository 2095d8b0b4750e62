#pragma once

#include <functional>
#include <map>
#include <string>

#include "tokengraft/train/merge.h"

namespace tokengraft {

/// Of the adapter's change.
inline constexpr double kNotableRounding = 0.1;

/// Given the f32 rows of a matrix from `begin`, returns them as the adapter has them.
using RowChange = std::function<at::Tensor(const at::Tensor& before, std::int64_t begin)>;

/// The rows of `values`, whatever they were before.
RowChange replaced_by(const LazyTensor& values);

/// A change is judged with others of its kind: new rows move so far that they would hide the loss of the rest.
enum class ChangeKind : std::uint8_t { rows, lora, modules };

/// Makes changed tensors that measure their own rounding as they are read.
class RoundingMeter {
 public:
  LazyTensor changed(const std::string& name, const LazyTensor& before, DType dtype, RowChange change,
                     ChangeKind kind = ChangeKind::rows);

  /// Reads what has not been read of the changed tensors, and gives the worst of the kinds' relative rounding.
  [[nodiscard]] double measure() const;

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }

  /// Of what has been read.
  [[nodiscard]] MergeReport report() const;

 private:
  struct Entry {
    LazyTensor values;
    /// For each row: the norms of the change and of the rounding, the largest rounding, and whether it has been read.
    at::Tensor sizes;
    ChangeKind kind = ChangeKind::rows;
  };

  [[nodiscard]] MergeReport report_of(const std::function<bool(const Entry&)>& counts) const;

  std::map<std::string, Entry> entries_;
};

/// If it is notable.
void warn_of_rounding(const MergeReport& report);

}  // namespace tokengraft
