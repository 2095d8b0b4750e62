#include "ops/linear.h"

#include <ATen/ATen.h>

#include "ops/cpu/cpu_linear.h"
#include "ops/cpu/int8_linear.h"
#include "ops/cpu/quantized_linear.h"
#include "ops/gpu/gpu_linear.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

detail::Tensors matrices_of(const LinearWeights& weights) {
  detail::Tensors all;
  all.reserve(weights.matrices.size());
  for (const auto& weight : weights.matrices) all.push_back(weight.matrix());
  return all;
}

at::Tensor plain_linear(const at::Tensor& x, const LinearWeights& weights) {
  std::vector<at::Tensor> outputs;
  for (std::size_t i = 0; i < weights.matrices.size(); ++i) {
    const auto& bias = weights.biases[i];
    outputs.push_back(
        at::linear(x, weights.matrices[i].matrix().to(x.dtype()), bias.defined() ? bias.to(x.dtype()) : bias));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs, 1);
}

/// Whether one of the CPU's products takes them all: they are plain, or all hold codes.
bool suits_one_product(const LinearWeights& weights) {
  return !weights.is_quantized() ||
         std::ranges::all_of(weights.matrices, [](const auto& one) { return one.bits() > 0; });
}

/// Calls `use(first output, part)` with parts that each suit one product. A matrix that holds nothing is read a few
/// megabytes at a time.
template <class Use>
void for_each_part(const LinearWeights& weights, const Use& use) {
  std::int64_t first = 0;
  for (std::size_t i = 0; i < weights.matrices.size(); first += weights.matrices[i++].outputs()) {
    const auto& weight = weights.matrices[i];
    const auto& bias = weights.biases[i];
    if (weight.bits() > 0 || !weight.is_quantized()) {
      use(first, LinearWeights{{weight}, {bias}, weights.int8});
      continue;
    }
    const auto step = std::max<std::int64_t>(256, (1 << 20) / weight.inputs());
    for (std::int64_t row = 0; row < weight.outputs(); row += step) {
      const auto end = std::min(row + step, weight.outputs());
      use(first + row, LinearWeights{{weight.rows(at::arange(row, end, at::kLong))},
                                     {bias.defined() ? bias.slice(0, row, end) : bias},
                                     weights.int8});
    }
  }
}

at::Tensor unrecorded_linear(const at::Tensor& x, const LinearWeights& weights, Ops ops) {
  if (!suits_tuned_linear(ops, x)) return plain_linear(x, weights);
  if (x.is_cuda()) return gpu_linear(x, weights);
  if (!suits_one_product(weights)) {
    auto output = at::empty({x.size(0), weights.outputs()}, x.options());
    for_each_part(weights, [&](std::int64_t first, const LinearWeights& part) {
      output.narrow(1, first, part.outputs()).copy_(unrecorded_linear(x, part, ops));
    });
    return output;
  }
  if (suits_int8(x, weights)) return int8_linear(x, weights);
  return weights.is_quantized() ? quantized_linear(x, weights) : cpu_linear(x, matrices_of(weights), weights.biases);
}

}  // namespace

std::int64_t LinearWeights::outputs() const {
  std::int64_t count = 0;
  for (const auto& weight : matrices) count += weight.outputs();
  return count;
}

LinearWeights LinearWeights::joined() const {
  const auto& first = matrices.front().stored();
  if (is_quantized() || matrices.size() == 1) return *this;
  auto next = first.storage_offset();
  for (std::size_t i = 0; i < matrices.size(); next += matrices[i++].stored().numel()) {
    const auto& matrix = matrices[i].stored();
    if (!matrix.is_alias_of(first) || !matrix.is_contiguous() || matrix.storage_offset() != next ||
        biases[i].defined() != biases.front().defined())
      return *this;
  }
  return {{first.as_strided({outputs(), first.size(1)}, {first.size(1), 1})},
          {biases.front().defined() ? at::cat(biases) : at::Tensor()},
          int8};
}

at::Tensor linear(const at::Tensor& x, const LinearWeights& weights, Ops ops) {
  if (!suits_tuned_linear(ops, x) && !weights.is_quantized()) return plain_linear(x, weights);
  // The backward pass reads the matrices as they are stored, where autograd would keep a widened copy of each.
  const auto output = unrecorded_linear(x.requires_grad() ? x.detach() : x, weights, ops);
  if (!needs_gradient(x)) return output;
  return detail::with_backward(output, {x}, {}, [weights, ops](const at::Tensor& gradient, const auto&) {
    return detail::Tensors{linear_gradient(gradient, weights, ops)};
  });
}

at::Tensor linear_gradient(const at::Tensor& gradient, const LinearWeights& weights, Ops ops) {
  if (!suits_tuned_linear(ops, gradient)) return gradient.mm(at::cat(matrices_of(weights)).to(gradient.dtype()));
  if (gradient.is_cuda()) return gpu_linear_gradient(gradient, weights);
  if (!suits_one_product(weights)) {
    auto sum = at::zeros({gradient.size(0), weights.matrices.front().inputs()},
                         gradient.options().dtype(at::promote_types(gradient.scalar_type(), at::kFloat)));
    for_each_part(weights, [&](std::int64_t first, const LinearWeights& part) {
      sum += linear_gradient(gradient.narrow(1, first, part.outputs()).contiguous(), part, ops);
    });
    return sum.to(gradient.dtype());
  }
  if (suits_int8(gradient, weights)) return int8_linear_gradient(gradient, weights);
  return weights.is_quantized() ? quantized_linear_gradient(gradient, weights)
                                : cpu_linear_gradient(gradient, matrices_of(weights));
}

}  // namespace tokengraft
