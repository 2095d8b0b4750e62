#include "ops/cpu/cpu_linear.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/detail/product_choice.h"

#include "ops/cpu/cpu_kernels.h"
#include "ops/cpu/threaded_product.h"
#include "ops/cpu/token_lanes.h"

namespace tokengraft {
namespace {

/// Up to here a product is bound by reading the weights, so they are read once, as stored.
constexpr std::int64_t kFewTokens = 8;

/// And up to here, packing the weights would take a good part of its time.
constexpr std::int64_t kSomeTokens = 64;

/// How many weights are converted at a time, so that they are still in cache when they are used.
constexpr std::int64_t kBlockElements = std::int64_t{1} << 20;

std::int64_t total_rows(at::TensorList weights) {
  std::int64_t rows = 0;
  for (const auto& weight : weights) rows += weight.size(0);
  return rows;
}

/// Without bf16 instructions, LibTorch multiplies bf16 many times slower than f32. With them, it picks a kernel by the
/// number of rows, which fixed products must not do.
at::ScalarType product_dtype(const at::Tensor& input) {
  const bool suits_bf16 = kernels::has_bf16_products() && detail::ProductChoice::is_free();
  return input.scalar_type() == at::kBFloat16 && !suits_bf16 ? at::kFloat : input.scalar_type();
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

at::Tensor few_tokens_linear(const at::Tensor& input, at::TensorList weights) {
  const auto tokens = input.size(0);
  const auto columns = input.size(1);
  const auto rows = total_rows(weights);
  auto output = at::empty({tokens, rows}, input.options());
  const kernels::Rows<const float> x{input.const_data_ptr<float>(), tokens, columns, columns};
  float* const y = output.data_ptr<float>();
  at::Tensor groups;
  if (const auto size = kernels::token_group(); detail::ProductChoice::counted(tokens) > kFewTokens)
    groups =
        at::constant_pad_nd(input, {0, 0, 0, (size - tokens % size) % size}).unflatten(0, {-1, size}).mT().contiguous();
  at::parallel_for(0, rows, at::divup(at::internal::GRAIN_SIZE, columns), [&](std::int64_t begin, std::int64_t end) {
    std::int64_t first = 0;
    for (const auto& weight : weights) {
      const auto from = std::max(begin, first);
      const auto count = std::min(end, first + weight.size(0)) - from;
      const auto skipped = (from - first) * columns;
      first += weight.size(0);
      if (count <= 0) continue;
      const kernels::Rows<float> out{y + from, tokens, count, rows};
      if (groups.defined()) {
        kernels::multiply_token_groups(groups.const_data_ptr<float>(),
                                       matrix_of(weight).block(skipped / columns, count, 0, columns), out);
      } else if (weight.scalar_type() == at::kFloat) {
        kernels::dot_rows_f32(x, weight.const_data_ptr<float>() + skipped, out);
      } else {
        kernels::dot_rows_bf16(x, static_cast<const std::uint16_t*>(weight.const_data_ptr()) + skipped, out);
      }
    }
  });
  return output;
}

/// The order of LibTorch's sums depends on the number of rows, so fixed products take the panels even where those are
/// not tuned.
bool prefers_panels() { return kernels::suits_panels() || !detail::ProductChoice::is_free(); }

bool suits_panels(const at::Tensor& x, at::TensorList weights) {
  return x.scalar_type() == at::kFloat && x.is_cpu() && prefers_panels() &&
         std::ranges::all_of(weights,
                             [](const at::Tensor& weight) { return kernel_reads(weight) || kernel_reads(weight.t()); });
}

void multiply_into(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b, bool accumulate) {
  const bool is_fixed = !detail::ProductChoice::is_free();
  if (is_fixed && a.is_cpu() && a.scalar_type() == at::kBFloat16) {
    const auto wide = output.to(at::kFloat);
    multiply_into(wide, a.to(at::kFloat), b.to(at::kFloat), accumulate);
    output.copy_(wide);
    return;
  }
  if (a.is_cpu() && a.scalar_type() == at::kFloat && b.scalar_type() == at::kFloat && prefers_panels() &&
      (a.size(0) > 1 || is_fixed) && a.size(1) > 0 && (b.stride(0) == 1 || b.stride(1) == 1) && output.stride(1) == 1) {
    return multiply_by_panels(a, matrix_of(b), output, accumulate ? output : at::Tensor());
  }
  output.addmm_(a, b, /*beta=*/accumulate ? 1 : 0);
}

at::Tensor unbiased_linear(const at::Tensor& input, at::TensorList weights) {
  const auto few = product_dtype(input) == at::kFloat && kernels::suits_panels() ? kSomeTokens : kFewTokens;
  const auto tokens = detail::ProductChoice::counted(input.size(0));
  if (tokens <= few && kernel_reads(input) && std::ranges::all_of(weights, kernel_reads)) {
    if (input.scalar_type() == at::kFloat) return few_tokens_linear(input, weights);
    return few_tokens_linear(input.to(at::kFloat), weights).to(input.dtype());
  }
  const auto x = input.to(product_dtype(input)).contiguous();
  auto output = at::empty({x.size(0), total_rows(weights)}, x.options());
  const bool panels = (tokens > kFewTokens || weights.front().dtype() != x.dtype()) && suits_panels(x, weights);
  for_each_block(weights, panels ? std::nullopt : std::optional(x.scalar_type()),
                 [&](std::int64_t first, const at::Tensor& block) {
                   auto part = output.narrow(1, first, block.size(0));
                   if (panels) return multiply_by_panels(x, matrix_of(block.t()), part, {});
                   at::mm_out(part, x, block.t());
                 });
  return output.to(input.dtype());
}

}  // namespace

at::Tensor cpu_linear(const at::Tensor& input, at::TensorList weights, at::TensorList biases) {
  // The panels add a bias as they store their sums, which saves a pass over the output.
  const bool fused = detail::ProductChoice::counted(input.size(0)) > kSomeTokens && suits_panels(input, weights);
  auto output =
      fused ? at::empty({input.size(0), total_rows(weights)}, input.options()) : unbiased_linear(input, weights);
  const auto x = fused ? input.contiguous() : input;
  std::int64_t first = 0;
  for (std::size_t i = 0; i < weights.size(); first += weights[i++].size(0)) {
    const auto& bias = biases[i];
    if (fused) {
      multiply_by_panels(x, matrix_of(weights[i].t()), output.narrow(1, first, weights[i].size(0)),
                         bias.defined() ? bias.to(at::kFloat).contiguous() : bias);
    } else if (bias.defined()) {
      output.narrow(1, first, bias.size(0)).add_(bias);
    }
  }
  return output;
}

at::Tensor cpu_linear_gradient(const at::Tensor& input, at::TensorList weights) {
  const auto x = input.to(product_dtype(input)).contiguous();
  auto output = at::empty({x.size(0), weights.front().size(1)}, x.options());
  const bool panels = suits_panels(x, weights);
  for_each_block(weights, panels ? std::nullopt : std::optional(x.scalar_type()),
                 [&](std::int64_t first, const at::Tensor& block) {
                   const auto part = x.narrow(1, first, block.size(0));
                   if (panels)
                     return multiply_by_panels(part, matrix_of(block), output, first > 0 ? output : at::Tensor());
                   output.addmm_(part, block, /*beta=*/first > 0 ? 1 : 0);
                 });
  return output.to(input.dtype());
}

void detail::matmul_into(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b) {
  multiply_into(output, a, b, /*accumulate=*/false);
}

void detail::add_matmul(const at::Tensor& output, const at::Tensor& a, const at::Tensor& b) {
  multiply_into(output, a, b, /*accumulate=*/true);
}

at::Tensor detail::matmul(const at::Tensor& a, const at::Tensor& b) {
  auto output = at::empty({a.size(0), b.size(1)}, a.options());
  matmul_into(output, a, b);
  return output;
}

at::Tensor detail::chosen_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (ProductChoice::is_free() || at::GradMode::is_enabled() || !x.is_cpu() || x.dim() != 2)
    return at::linear(x, weight, bias);
  const auto output = detail::matmul(x, weight.t());
  return bias.defined() ? output.add_(bias) : output;
}

}  // namespace tokengraft
