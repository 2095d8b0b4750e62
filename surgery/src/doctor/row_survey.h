#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

inline std::vector<std::int64_t> ids_where(const at::Tensor& mask) {
  const auto ids = mask.nonzero().flatten().contiguous();
  return {ids.const_data_ptr<std::int64_t>(), ids.const_data_ptr<std::int64_t>() + ids.numel()};
}

/// What one pass over a table tells of its rows. It holds about 200 bytes a row.
class RowSurvey {
 public:
  explicit RowSurvey(const RowSource& table);

  /// F64 [rows]; not finite for a row that is not.
  [[nodiscard]] const at::Tensor& norms() const { return norms_; }

  /// F64 [d], of the rows that are finite and not all zero.
  [[nodiscard]] const at::Tensor& mean() const { return mean_; }

  [[nodiscard]] std::vector<std::int64_t> not_finite() const;

  /// Rows so short beside the others that they carry nothing.
  [[nodiscard]] std::vector<std::int64_t> zero() const;

  // Distances are shares of the median distance from the mean, and are estimated to about a tenth of their size.

  [[nodiscard]] std::vector<std::int64_t> near_mean(double distance) const;

  /// Groups of at least `size` rows within `distance` of one of them, each rising. Zero rows are in none.
  [[nodiscard]] std::vector<std::vector<std::int64_t>> clusters(double distance, std::size_t size) const;

 private:
  at::Tensor norms_;
  at::Tensor mean_;
  at::Tensor sketch_;  ///< F32 [rows, k]: a random projection of each row less the mean, which keeps distances.
  at::Tensor usable_;  ///< Neither zero nor infinite.
};

}  // namespace tokengraft
