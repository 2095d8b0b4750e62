#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tokengraft::detail {

/// A table on the CPU: `values`, or else `codes` with a scale for each row.
struct PaddedRows {
  static constexpr std::int64_t kMultiple = 16;

  const float* values = nullptr;
  const std::int8_t* codes = nullptr;
  const float* scales = nullptr;
  std::int64_t stride = 0;  ///< A multiple of kMultiple.
};

struct RowMeans {
  float* out;          ///< [documents, width]
  std::int64_t width;  ///< The rows' first so many numbers are taken.
  bool unit_length;
};

/// The mean of each document's rows, on this thread. An empty document has zeros.
void write_row_means(const PaddedRows& rows, std::span<const std::vector<std::int64_t>> documents,
                     const RowMeans& means);

}  // namespace tokengraft::detail
