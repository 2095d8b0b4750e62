#include "decoder/token_ops.h"

#include <numbers>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "decoder/cpu_kernels.h"

namespace tokengraft {
namespace {

/// A new tensor of `shape`, filled by `kernel(token, rows of x, rows of the result)`. A token has one row, or one a
/// head.
template <class Kernel>
at::Tensor map_tokens(const at::Tensor& x, at::IntArrayRef shape, const Kernel& kernel) {
  auto result = at::empty(shape, x.options());
  const auto rows = x.dim() == 3 ? x.size(1) : 1;
  const auto width = shape.back();
  const float* from = x.const_data_ptr<float>();
  float* to = result.data_ptr<float>();
  at::parallel_for(0, x.size(0), at::divup(at::internal::GRAIN_SIZE, rows * width), [&](auto begin, auto end) {
    for (auto token = begin; token < end; ++token) {
      kernel(token, kernels::Rows<const float>{from + token * x.stride(0), rows, x.size(-1), x.stride(-2)},
             kernels::Rows<float>{to + token * rows * width, rows, width, width});
    }
  });
  return result;
}

/// In f32 and in transformers' order of operations: at far positions, one rounding more shows in the logits.
at::Tensor frequencies(const Rope& rope, std::int64_t head_dim) {
  auto plain = at::pow(rope.theta, at::arange(0, head_dim, 2, at::kFloat) / head_dim).reciprocal();
  if (rope.factor == 1) return plain;
  if (rope.original_context == 0) return plain / rope.factor;
  const auto turns = rope.original_context / (2 * std::numbers::pi / plain);
  const auto kept = ((turns - rope.low_turns) / (rope.high_turns - rope.low_turns)).clamp(0, 1);
  return (1 - kept) * plain / rope.factor + kept * plain;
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
  if (!centred && suits_kernels(x) && (!weight.defined() || suits_kernels(weight))) {
    const float* scales = weight.defined() ? weight.const_data_ptr<float>() : nullptr;
    return map_tokens(x, x.sizes(), [&](std::int64_t, const auto& from, const auto& to) {
      kernels::rms_norm(from, scales, static_cast<float>(epsilon), to);
    });
  }
  const auto wide = x.to(at::promote_types(x.scalar_type(), at::kFloat));
  const auto normed =
      centred ? at::layer_norm(wide, x.size(-1), weight, bias, epsilon)
              : at::rms_norm(wide, x.size(-1), weight.defined() ? std::optional(weight) : std::nullopt, epsilon);
  return normed.to(x.dtype());
}

Rotation::Rotation(const DecoderConfig& config, const Rope& rope, const at::Tensor& positions,
                   const at::TensorOptions& options)
    : kind_(config.position) {
  if (kind_ != PositionKind::rope_halves && kind_ != PositionKind::rope_pairs) return;
  const auto angles = positions.to(at::kFloat).reshape({-1, 1, 1}) * frequencies(rope, config.head_dim);
  cos_ = angles.cos().to(options);
  sin_ = angles.sin().to(options);
}

at::Tensor Rotation::operator()(const at::Tensor& x) const {
  if (!cos_.defined()) return x;
  const auto half = cos_.size(2);
  if (kind_ == PositionKind::rope_halves && suits_kernels(x)) {
    const float* cos = cos_.const_data_ptr<float>();
    const float* sin = sin_.const_data_ptr<float>();
    return map_tokens(x, x.sizes(), [&](std::int64_t token, const auto& from, const auto& to) {
      kernels::rotate_halves(from, cos + token * half, sin + token * half, to);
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
    return map_tokens(x, {x.size(0), width},
                      [](std::int64_t, const auto& from, const auto& to) { kernels::swiglu(from, to); });
  }
  const auto parts = x.split(width, 1);
  return activation_of(parts[0], activation) * parts[1];
}

}  // namespace tokengraft
