#include "ops/gpu/gpu_linear.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "ops/gpu/gpu_kernels.h"

namespace tokengraft {
namespace {

/// cuBLAS's fast bf16 products need widths and strides that are multiples of 8, as an edited vocabulary seldom is.
std::int64_t alignment_of(const at::Tensor& x) { return x.scalar_type() == at::kBFloat16 ? 8 : 1; }

/// Calls `use(first output, matrix, bias)` on runs of the stacked matrix's rows. Those that spoil a matrix's alignment
/// are a run of their own.
template <class Use>
void for_each_run(const LinearWeights& weights, const at::Tensor& like, const Use& use) {
  std::int64_t first = 0;
  for (std::size_t i = 0; i < weights.matrices.size(); ++i) {
    const auto matrix = gpu_matrix(weights.matrices[i], like);
    const auto bias = weights.biases[i].defined() ? weights.biases[i].to(like.dtype()) : at::Tensor();
    const auto rows = matrix.size(0);
    const auto aligned = rows - rows % alignment_of(like);
    for (const auto& [begin, end] : {std::pair<std::int64_t, std::int64_t>(0, aligned), {aligned, rows}}) {
      if (begin < end)
        use(first + begin, matrix.slice(0, begin, end), bias.defined() ? bias.slice(0, begin, end) : bias);
    }
    first += rows;
  }
}

}  // namespace

at::Tensor gpu_linear(const at::Tensor& x, const LinearWeights& weights) {
  const auto width = weights.outputs();
  auto output =
      at::empty_strided({x.size(0), width}, {at::divup(width, alignment_of(x)) * alignment_of(x), 1}, x.options());
  for_each_run(weights, x, [&](std::int64_t first, const at::Tensor& matrix, const at::Tensor& bias) {
    auto part = output.narrow(1, first, matrix.size(0));
    bias.defined() ? at::addmm_out(part, bias, x, matrix.t()) : at::mm_out(part, x, matrix.t());
  });
  return output;
}

at::Tensor gpu_linear_gradient(const at::Tensor& gradient, const LinearWeights& weights) {
  auto output = at::empty({gradient.size(0), weights.matrices.front().inputs()}, gradient.options());
  for_each_run(weights, gradient, [&](std::int64_t first, const at::Tensor& matrix, const at::Tensor& /*bias*/) {
    output.addmm_(gradient.narrow(1, first, matrix.size(0)), matrix, /*beta=*/first > 0 ? 1 : 0);
  });
  return output;
}

}  // namespace tokengraft
