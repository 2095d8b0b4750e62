#include "decoder/products.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "decoder/cpu_kernels.h"
#include "decoder/panel_product.h"

namespace tokengraft {
namespace {

/// Up to here a product is bound by reading the weights, so they are read once, as stored.
constexpr std::int64_t kFewTokens = 8;

/// How many weights are converted at a time, so that they are still in cache when they are used.
constexpr std::int64_t kBlockElements = std::int64_t{1} << 20;

std::int64_t total_rows(at::TensorList weights) {
  std::int64_t rows = 0;
  for (const auto& weight : weights) rows += weight.size(0);
  return rows;
}

/// Without bf16 instructions, LibTorch multiplies bf16 many times slower than f32.
at::ScalarType product_dtype(const at::Tensor& input) {
  const bool widen = input.is_cpu() && input.scalar_type() == at::kBFloat16 && !kernels::has_bf16_products();
  return widen ? at::kFloat : input.scalar_type();
}

/// Calls `use(first, block)` on runs of the stacked matrix's rows, in `wanted` if it is given.
template <class Use>
void for_each_block(at::TensorList weights, std::optional<at::ScalarType> wanted, const Use& use) {
  std::int64_t first = 0;
  for (const auto& weight : weights) {
    const auto rows = weight.size(0);
    const auto dtype = wanted.value_or(weight.scalar_type());
    const auto step =
        weight.scalar_type() == dtype ? rows : std::max<std::int64_t>(kBlockElements / weight.size(1), 256);
    for (std::int64_t row = 0; row < rows; row += step) {
      use(first + row, weight.narrow(0, row, std::min(step, rows - row)).to(dtype));
    }
    first += rows;
  }
}

bool kernel_reads(const at::Tensor& matrix) {
  return matrix.is_cpu() && (matrix.scalar_type() == at::kFloat || matrix.scalar_type() == at::kBFloat16) &&
         matrix.is_contiguous();
}

at::Tensor few_tokens_product(const at::Tensor& input, at::TensorList weights) {
  const auto tokens = input.size(0);
  const auto columns = input.size(1);
  const auto rows = total_rows(weights);
  auto output = at::empty({tokens, rows}, input.options());
  const kernels::Rows<const float> x{input.const_data_ptr<float>(), tokens, columns, columns};
  float* const y = output.data_ptr<float>();
  at::parallel_for(0, rows, at::divup(at::internal::GRAIN_SIZE, columns), [&](std::int64_t begin, std::int64_t end) {
    std::int64_t first = 0;
    for (const auto& weight : weights) {
      const auto from = std::max(begin, first);
      const auto count = std::min(end, first + weight.size(0)) - from;
      const auto skipped = (from - first) * columns;
      first += weight.size(0);
      if (count <= 0) continue;
      const kernels::Rows<float> out{y + from, tokens, count, rows};
      if (weight.scalar_type() == at::kFloat) {
        kernels::dot_rows_f32(x, weight.const_data_ptr<float>() + skipped, out);
      } else {
        kernels::dot_rows_bf16(x, static_cast<const std::uint16_t*>(weight.const_data_ptr()) + skipped, out);
      }
    }
  });
  return output;
}

bool suits_panels(const at::Tensor& x, at::TensorList weights) {
  return x.scalar_type() == at::kFloat && x.is_cpu() && kernels::suits_panels() &&
         std::ranges::all_of(weights,
                             [](const at::Tensor& weight) { return kernel_reads(weight) || kernel_reads(weight.t()); });
}

/// output = x factor, or output += x factor.
void multiply_by_panels(const at::Tensor& x, const at::Tensor& factor, bool accumulate, const at::Tensor& output) {
  const kernels::Rows<const float> from{x.const_data_ptr<float>(), x.size(0), x.size(1), x.stride(0)};
  const kernels::Rows<float> to{output.data_ptr<float>(), output.size(0), output.size(1), output.stride(0)};
  const kernels::Factor by{factor.const_data_ptr(), factor.scalar_type() == at::kBFloat16, factor.stride(0),
                           factor.stride(1)};
  at::parallel_for(0, at::divup(to.width, kernels::kPanelColumns), 1, [&](std::int64_t begin, std::int64_t end) {
    kernels::panel_product(from, by, begin * kernels::kPanelColumns, std::min(end * kernels::kPanelColumns, to.width),
                           accumulate, to);
  });
}

}  // namespace

at::Tensor times_transposed_weights(const at::Tensor& input, at::TensorList weights) {
  if (input.size(0) <= kFewTokens && kernel_reads(input) && std::ranges::all_of(weights, kernel_reads)) {
    if (input.scalar_type() == at::kFloat) return few_tokens_product(input, weights);
    return few_tokens_product(input.to(at::kFloat), weights).to(input.dtype());
  }
  const auto x = input.to(product_dtype(input)).contiguous();
  auto output = at::empty({x.size(0), total_rows(weights)}, x.options());
  const bool panels = x.size(0) > kFewTokens && suits_panels(x, weights);
  for_each_block(weights, panels ? std::nullopt : std::optional(x.scalar_type()),
                 [&](std::int64_t first, const at::Tensor& block) {
                   auto part = output.narrow(1, first, block.size(0));
                   if (panels) return multiply_by_panels(x, block.t(), /*accumulate=*/false, part);
                   at::mm_out(part, x, block.t());
                 });
  return output.to(input.dtype());
}

at::Tensor times_weights(const at::Tensor& input, at::TensorList weights) {
  const auto x = input.to(product_dtype(input)).contiguous();
  auto output = at::empty({x.size(0), weights.front().size(1)}, x.options());
  const bool panels = suits_panels(x, weights);
  for_each_block(weights, panels ? std::nullopt : std::optional(x.scalar_type()),
                 [&](std::int64_t first, const at::Tensor& block) {
                   const auto part = x.narrow(1, first, block.size(0));
                   if (panels) return multiply_by_panels(part, block, /*accumulate=*/first > 0, output);
                   output.addmm_(part, block, /*beta=*/first > 0 ? 1 : 0);
                 });
  return output.to(input.dtype());
}

}  // namespace tokengraft
