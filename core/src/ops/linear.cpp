#include "ops/linear.h"

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/cpu_linear.h"
#include "ops/cpu/token_kernels.h"

namespace tokengraft {
namespace {

at::Tensor plain_linear(const at::Tensor& x, const LinearWeights& weights) {
  std::vector<at::Tensor> outputs;
  for (std::size_t i = 0; i < weights.matrices.size(); ++i) {
    const auto& bias = weights.biases[i];
    outputs.push_back(at::linear(x, weights.matrices[i].to(x.dtype()), bias.defined() ? bias.to(x.dtype()) : bias));
  }
  return outputs.size() == 1 ? outputs.front() : at::cat(outputs, 1);
}

/// It reads the matrices as they are stored, where autograd would keep a widened copy of each for the backward pass.
at::Tensor tuned_linear(const at::Tensor& x, const LinearWeights& weights) {
  const bool recorded = needs_gradient(x);
  const auto output = cpu_linear(x.requires_grad() ? x.detach() : x, weights.matrices, weights.biases);
  if (!recorded) return output;
  return detail::with_backward(output, {x}, {}, [matrices = weights.matrices](const at::Tensor& gradient, const auto&) {
    return detail::Tensors{cpu_linear_gradient(gradient, matrices)};
  });
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const LinearWeights& weights, Ops ops) {
  return suits_cpu_linear(ops, x) ? tuned_linear(x, weights) : plain_linear(x, weights);
}

}  // namespace tokengraft
