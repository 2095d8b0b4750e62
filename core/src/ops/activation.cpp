#include "ops/activation.h"

#include "ops/cpu/token_kernels.h"
#include "ops/gpu/gpu_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {

at::Tensor activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::silu:
      return at::silu(x);
    case Activation::gelu:
      return at::gelu(x);
    case Activation::gelu_tanh:
      return at::gelu(x, "tanh");
    case Activation::relu:
      return at::relu(x);
    case Activation::relu_squared:
      break;
  }
  return at::relu(x).square();
}

LinearInput activate_ungated(const at::Tensor& x, Activation activation, Ops ops) {
  if (activation != Activation::gelu || ops != Ops::tuned) return activate(x, activation);
  if (suits_kernels(ops, x)) return cpu_gelu(x);
  return remade_step(
      x, [](const at::Tensor& input) { return at::gelu(input.detach()); },
      [](const at::Tensor& input, const at::Tensor& gradient) { return at::gelu_backward(gradient, input); });
}

LinearInput activate_gated(const at::Tensor& x, Activation activation, Ops ops) {
  if (activation == Activation::silu && suits_kernels(ops, x)) return cpu_swiglu(x);
  if (activation == Activation::silu && suits_gpu_kernels(ops, x, x.size(1) / 2)) return gpu_swiglu(x);

  const auto parts = x.chunk(2, 1);
  return activate(parts[0], activation) * parts[1];
}

at::Tensor activate_limited(const at::Tensor& x, double limit) {
  const auto parts = x.unflatten(1, {-1, 2}).unbind(2);
  const auto gate = parts[0].clamp_max(limit);
  return (parts[1].clamp(-limit, limit) + 1) * (gate * at::sigmoid(gate * 1.702));
}

}  // namespace tokengraft
