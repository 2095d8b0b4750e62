#include "ops/linear.h"

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/cpu_linear.h"
#include "ops/cpu/quantized_linear.h"
#include "ops/cpu/token_kernels.h"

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
  if (!suits_cpu_linear(ops, x)) return plain_linear(x, weights);
  return weights.is_quantized() ? quantized_linear(x, weights) : cpu_linear(x, matrices_of(weights), weights.biases);
}

}  // namespace

std::int64_t LinearWeights::outputs() const {
  std::int64_t count = 0;
  for (const auto& weight : matrices) count += weight.outputs();
  return count;
}

at::Tensor linear(const at::Tensor& x, const LinearWeights& weights, Ops ops) {
  if (!suits_cpu_linear(ops, x) && !weights.is_quantized()) return plain_linear(x, weights);
  // The backward pass reads the matrices as they are stored, where autograd would keep a widened copy of each.
  const auto output = unrecorded_linear(x.requires_grad() ? x.detach() : x, weights, ops);
  if (!needs_gradient(x)) return output;
  return detail::with_backward(output, {x}, {}, [weights, ops](const at::Tensor& gradient, const auto&) {
    return detail::Tensors{linear_gradient(gradient, weights, ops)};
  });
}

at::Tensor linear_gradient(const at::Tensor& gradient, const LinearWeights& weights, Ops ops) {
  if (!suits_cpu_linear(ops, gradient)) return gradient.mm(at::cat(matrices_of(weights)).to(gradient.dtype()));
  return weights.is_quantized() ? quantized_linear_gradient(gradient, weights)
                                : cpu_linear_gradient(gradient, matrices_of(weights));
}

}  // namespace tokengraft
