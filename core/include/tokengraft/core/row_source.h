#pragma once

#include <cstdint>
#include <functional>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// A [rows, width] table that is read a few rows at a time, so that it need not be in memory.
struct RowSource {
  /// Returns rows [begin, begin + count), on the CPU. The caller does not write to them.
  using Reader = std::function<at::Tensor(std::int64_t begin, std::int64_t count)>;

  std::int64_t rows = 0;
  std::int64_t width = 0;
  Reader read;

  /// The rows of a matrix on any device.
  static RowSource of(const at::Tensor& table);
};

}  // namespace tokengraft
