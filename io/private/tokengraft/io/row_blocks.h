#pragma once

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// Calls `visit(begin, rows)` with all of `table` in `type`, a few megabytes at a time. It must not write to them.
template <class Visit>
void for_each_row_block(const RowSource& table, at::ScalarType type, const Visit& visit) {
  const auto step = std::max<std::int64_t>(1, (1 << 19) / table.width);
  for (std::int64_t begin = 0; begin < table.rows; begin += step)
    visit(begin, table.read(begin, std::min(step, table.rows - begin)).to(type));
}

/// The least and the greatest of 0 and the tensor's values. Both are NaN if any value is.
inline std::pair<double, double> value_range(const LazyTensor& tensor) {
  auto range = at::zeros({2}, at::kDouble);
  for_each_row_block(tensor.reshape({tensor.numel()}).row_source(), scalar_type_of(tensor.dtype()),
                     [&](auto, const at::Tensor& block) {
                       range = at::stack({range[0].minimum(block.min()), range[1].maximum(block.max())});
                     });
  return {range[0].item<double>(), range[1].item<double>()};
}

}  // namespace tokengraft
