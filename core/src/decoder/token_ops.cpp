#include "decoder/token_ops.h"

#include <numbers>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/rope.h"
#include "tokengraft/core/detail/with_backward.h"

#include "decoder/cpu_kernels.h"

namespace tokengraft {
namespace {

using detail::Tensors;

/// The tokens of [T, d], which have one row each, or of [T, heads, head_dim], which have one a head.
class TokenRows {
 public:
  explicit TokenRows(const at::Tensor& x)
      : first_{x.const_data_ptr<float>(), x.dim() == 3 ? x.size(1) : 1, x.size(-1), x.stride(-2)}, step_(x.stride(0)) {}

  kernels::Rows<const float> operator[](std::int64_t token) const {
    return {first_.data + token * step_, first_.count, first_.width, first_.stride};
  }

 private:
  kernels::Rows<const float> first_;
  std::int64_t step_;
};

/// A new f32 tensor of `shape`, filled by `kernel(token, its rows in the result)`.
template <class Kernel>
at::Tensor fill_tokens(at::IntArrayRef shape, const Kernel& kernel) {
  auto result = at::empty(shape, at::kFloat);
  const auto rows = shape.size() == 3 ? shape[1] : 1;
  const auto width = shape.back();
  float* to = result.data_ptr<float>();
  at::parallel_for(0, shape[0], at::divup(at::internal::GRAIN_SIZE, rows * width), [&](auto begin, auto end) {
    for (auto token = begin; token < end; ++token) {
      kernel(token, kernels::Rows<float>{to + token * rows * width, rows, width, width});
    }
  });
  return result;
}

/// A step that keeps only its input: whoever needs its result in the backward pass computes that again.
/// `forward(x, out)` and `backward(x, gradient, out)` take the rows of one token.
template <class Forward, class Backward>
at::Tensor kernel_step(const at::Tensor& input, std::int64_t width, const Forward& forward, const Backward& backward) {
  const auto make = [forward, width](const Tensors& saved) {
    auto shape = saved[0].sizes().vec();
    shape.back() = width;
    const TokenRows x(saved[0]);
    return fill_tokens(shape, [&](std::int64_t token, const auto& out) { forward(x[token], out); });
  };
  if (!needs_gradient(input)) return make({input});
  const auto differentiate = [backward](const at::Tensor& gradient, const Tensors& saved) {
    const auto dense = gradient.contiguous();
    const TokenRows x(saved[0]);
    const TokenRows g(dense);
    return Tensors{
        fill_tokens(saved[0].sizes(), [&](std::int64_t token, const auto& out) { backward(x[token], g[token], out); })};
  };
  return detail::with_backward(make({input}), {input}, {input}, differentiate, make);
}

at::Tensor rotated_halves(const at::Tensor& input, const at::Tensor& cosines, const at::Tensor& sines) {
  const auto half = cosines.size(2);
  const float* cos = cosines.const_data_ptr<float>();
  const float* sin = sines.const_data_ptr<float>();
  const TokenRows x(input);
  return fill_tokens(input.sizes(), [&](std::int64_t token, const auto& out) {
    kernels::rotate_halves(x[token], cos + token * half, sin + token * half, out);
  });
}

at::Tensor activation_of(const at::Tensor& x, Activation activation) {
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

}  // namespace

at::Tensor Norm::operator()(const at::Tensor& x) const {
  if (is_cpu_bf16(x)) return (*this)(x.to(at::kFloat)).to(at::kBFloat16);
  if (!centred && suits_kernels(x) && (!weight.defined() || (suits_kernels(weight) && !needs_gradient(weight)))) {
    const auto scales = [held = weight] { return held.defined() ? held.const_data_ptr<float>() : nullptr; };
    const auto small = static_cast<float>(epsilon);
    return kernel_step(
        x, x.size(-1), [=](const auto& from, const auto& out) { kernels::rms_norm(from, scales(), small, out); },
        [=](const auto& from, const auto& gradient, const auto& out) {
          kernels::rms_norm_gradient(from, scales(), small, gradient, out);
        });
  }
  const auto wide = x.to(at::promote_types(x.scalar_type(), at::kFloat));
  const auto normed =
      centred ? at::layer_norm(wide, x.size(-1), weight, bias, epsilon)
              : at::rms_norm(wide, x.size(-1), weight.defined() ? std::optional(weight) : std::nullopt, epsilon);
  return normed.to(x.dtype());
}

/// In f32 and in transformers' order of operations: at far positions, one rounding more shows in the logits.
at::Tensor rope_frequencies(const Rope& rope, std::int64_t head_dim) {
  auto plain = at::pow(rope.theta, at::arange(0, head_dim, 2, at::kFloat) / head_dim).reciprocal();
  if (rope.factor == 1) return plain;
  if (rope.original_context == 0) return plain / rope.factor;
  const auto turns = rope.original_context / (2 * std::numbers::pi / plain);
  const auto kept = ((turns - rope.low_turns) / (rope.high_turns - rope.low_turns)).clamp(0, 1);
  return (1 - kept) * plain / rope.factor + kept * plain;
}

Rotation::Rotation(const DecoderConfig& config, const Rope& rope, const at::Tensor& positions,
                   const at::TensorOptions& options)
    : kind_(config.position) {
  if (kind_ != PositionKind::rope_halves && kind_ != PositionKind::rope_pairs) return;
  const auto angles = positions.to(at::kFloat).reshape({-1, 1, 1}) * rope_frequencies(rope, config.head_dim);
  cos_ = angles.cos().to(options);
  sin_ = angles.sin().to(options);
}

at::Tensor Rotation::operator()(const at::Tensor& x) const {
  if (!cos_.defined()) return x;
  const auto half = cos_.size(2);
  if (kind_ == PositionKind::rope_halves && suits_kernels(x)) {
    return detail::with_backward(rotated_halves(x, cos_, sin_), {x}, {cos_, sin_},
                                 [](const at::Tensor& gradient, const Tensors& saved) {
                                   return Tensors{rotated_halves(gradient.contiguous(), saved[0], -saved[1])};
                                 });
  }
  const bool pairs = kind_ == PositionKind::rope_pairs;
  const auto axis = pairs ? 3 : 2;
  const auto parts = x.unflatten(2, {pairs ? half : 2, pairs ? 2 : half}).unbind(axis);
  return at::stack({parts[0] * cos_ - parts[1] * sin_, parts[1] * cos_ + parts[0] * sin_}, axis).flatten(2);
}

at::Tensor activate(const at::Tensor& x, Activation activation, std::int64_t width) {
  if (x.size(1) == width) return activation_of(x, activation);
  if (activation == Activation::silu && suits_kernels(x)) {
    return kernel_step(x, width, &kernels::swiglu, &kernels::swiglu_gradient);
  }
  const auto parts = x.split(width, 1);
  return activation_of(parts[0], activation) * parts[1];
}

}  // namespace tokengraft
