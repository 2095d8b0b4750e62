#pragma once

#include <algorithm>

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include "ops/cpu/panel_product.h"

namespace tokengraft {

/// Threads that share a product by rows each pack the whole factor, which this many rows repay.
inline constexpr std::int64_t kRowsOfThread = 256;

inline kernels::Matrix matrix_of(const at::Tensor& x) {
  return {x.const_data_ptr(), x.scalar_type() == at::kBFloat16, x.size(0), x.size(1), x.stride(0), x.stride(1)};
}

/// output = x factor, plus any addend: `output` itself, or a bias. Threads take a grid of blocks, whose shape changes
/// no sum.
template <class Factor>
void multiply_by_panels(const at::Tensor& x, const Factor& right, const at::Tensor& output, const at::Tensor& addend) {
  const auto left = matrix_of(x);
  const kernels::Rows<float> to{output.data_ptr<float>(), output.size(0), output.size(1), output.stride(0)};
  const auto added = addend.defined()
                         ? kernels::Addend{addend.const_data_ptr<float>(), addend.dim() == 2 ? addend.stride(0) : 0}
                         : kernels::Addend{};
  const std::int64_t threads = at::get_num_threads();
  const auto strips = at::divup(to.width, kernels::kStripColumns);
  auto down = std::clamp(std::max(to.count / kRowsOfThread, 2 * threads / strips), std::int64_t{1}, threads);
  while (threads % down != 0) --down;
  const auto across = threads / down;
  const auto column_at = [&](std::int64_t part) {
    return std::min(strips * part / across * kernels::kStripColumns, to.width);
  };
  at::parallel_for(0, threads, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto block = begin; block < end; ++block) {
      const auto row = to.count * (block / across) / down;
      const auto rows = to.count * (block / across + 1) / down - row;
      const auto column = column_at(block % across);
      const auto columns = column_at(block % across + 1) - column;
      kernels::panel_product(left.block(row, rows, 0, left.columns), right.block(0, right.rows, column, columns),
                             {to[row] + column, rows, columns, to.stride}, added.from(row, column));
    }
  });
}

}  // namespace tokengraft
