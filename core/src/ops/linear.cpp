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

at::Tensor unrecorded_linear(const at::Tensor& x, const LinearWeights& weights, Ops ops) {
  if (!suits_tuned_linear(ops, x)) return plain_linear(x, weights);
  if (x.is_cuda()) return gpu_linear(x, weights);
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
  if (suits_int8(gradient, weights)) return int8_linear_gradient(gradient, weights);
  return weights.is_quantized() ? quantized_linear_gradient(gradient, weights)
                                : cpu_linear_gradient(gradient, matrices_of(weights));
}

}  // namespace tokengraft
