#pragma once

#include <algorithm>

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include "tokengraft/core/frozen_layers.h"

#include "ops/cpu/panel_product.h"

namespace tokengraft {

/// Threads that share a product by rows each pack the whole factor, which this many rows repay.
inline constexpr std::int64_t kRowsOfThread = 256;

/// Threads that share one by columns take multiples of this, which are whole tiles in int8 too.
inline constexpr std::int64_t kSharedColumns = 2 * kernels::kStripColumns;

inline kernels::Matrix matrix_of(const at::Tensor& x) {
  return {x.const_data_ptr(), x.scalar_type() == at::kBFloat16, x.size(0), x.size(1), x.stride(0), x.stride(1)};
}

inline kernels::BlockMatrix blocks_of(const Weight& weight) {
  using kernels::ScaleType;
  const auto& scales = weight.scales();
  const auto blocks = weight.stored().size(1) / weight.bits();
  return {.codes = static_cast<const std::uint32_t*>(weight.stored().const_data_ptr()),
          .scales = scales.const_data_ptr(),
          .offsets = weight.offsets().defined() ? weight.offsets().const_data_ptr<float>() : nullptr,
          .scale_type = scales.scalar_type() == at::kBFloat16 ? ScaleType::bf16
                        : scales.scalar_type() == at::kHalf   ? ScaleType::f16
                                                              : ScaleType::f32,
          .bits = weight.bits(),
          .blocks = blocks,
          .groups = scales.size(1) > blocks ? 2 : 1};
}

inline kernels::BlockFactor factor_of(const Weight& weight, bool transposed) {
  return {blocks_of(weight), transposed, transposed ? weight.inputs() : weight.outputs(),
          transposed ? weight.outputs() : weight.inputs()};
}

/// Threads take a grid of `output`'s blocks, whose shape changes no sum, and call `multiply(first row, its part of
/// right, the block, its part of the addend)`. Any addend is `output` itself, or a bias.
template <class Factor, class Multiply>
void share_product(const Factor& right, const at::Tensor& output, const at::Tensor& addend, std::int64_t rows_of_thread,
                   const Multiply& multiply) {
  const kernels::Rows<float> to{output.data_ptr<float>(), output.size(0), output.size(1), output.stride(0)};
  const auto added = addend.defined()
                         ? kernels::Addend{addend.const_data_ptr<float>(), addend.dim() == 2 ? addend.stride(0) : 0}
                         : kernels::Addend{};
  const std::int64_t threads = at::in_parallel_region() ? 1 : at::get_num_threads();
  const auto strips = at::divup(to.width, kSharedColumns);
  auto down = std::clamp(std::max(to.count / rows_of_thread, 2 * threads / strips), std::int64_t{1}, threads);
  while (threads % down != 0) --down;
  const auto across = threads / down;
  const auto column_at = [&](std::int64_t part) { return std::min(strips * part / across * kSharedColumns, to.width); };
  at::parallel_for(0, threads, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto block = begin; block < end; ++block) {
      const auto row = to.count * (block / across) / down;
      const auto rows = to.count * (block / across + 1) / down - row;
      const auto column = column_at(block % across);
      const auto columns = column_at(block % across + 1) - column;
      multiply(row, right.block(0, right.rows, column, columns),
               kernels::Rows<float>{to[row] + column, rows, columns, to.stride}, added.from(row, column));
    }
  });
}

/// output = x factor, plus any addend.
template <class Factor>
void multiply_by_panels(const at::Tensor& x, const Factor& right, const at::Tensor& output, const at::Tensor& addend) {
  const auto left = matrix_of(x);
  share_product(right, output, addend, kRowsOfThread,
                [&](std::int64_t row, const Factor& factor, const kernels::Rows<float>& out, kernels::Addend added) {
                  kernels::panel_product(left.block(row, out.count, 0, left.columns), factor, out, added);
                });
}

}  // namespace tokengraft
