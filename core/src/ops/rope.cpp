#include "ops/rope.h"

#include <numbers>

#include "tokengraft/core/detail/rope.h"

#include "ops/cpu/token_kernels.h"

namespace tokengraft {

/// In f32 and in transformers' order of operations: at far positions, one rounding more shows in the logits.
at::Tensor rope_frequencies(const Rope& rope, at::Device device) {
  const auto steps = at::arange(0, rope.dims, 2, at::dtype(at::kFloat).device(device));
  auto plain = at::pow(rope.theta, steps / rope.dims).reciprocal();
  if (rope.factor == 1) return plain;
  if (rope.original_context == 0) return plain / rope.factor;
  const auto turns = rope.original_context / (2 * std::numbers::pi / plain);
  const auto kept = ((turns - rope.low_turns) / (rope.high_turns - rope.low_turns)).clamp(0, 1);
  return (1 - kept) * plain / rope.factor + kept * plain;
}

RopeTable::RopeTable(const Rope& rope, const at::Tensor& positions, at::ScalarType dtype) : layout_(rope.layout) {
  const auto angles = positions.to(at::kFloat).reshape({-1, 1, 1}) * rope_frequencies(rope, positions.device());
  cos_ = angles.cos().to(dtype);
  sin_ = angles.sin().to(dtype);
}

at::Tensor RopeTable::apply(const at::Tensor& x, Ops ops) const {
  if (layout_ == RopeLayout::halves && suits_kernels(ops, x)) return cpu_rope(x, cos_, sin_);

  const auto half = cos_.size(2);
  const bool pairs = layout_ == RopeLayout::pairs;
  const auto axis = pairs ? 3 : 2;
  const auto parts = x.unflatten(2, {pairs ? half : 2, pairs ? 2 : half}).unbind(axis);
  return at::stack({parts[0] * cos_ - parts[1] * sin_, parts[1] * cos_ + parts[0] * sin_}, axis).flatten(2);
}

}  // namespace tokengraft
