#include "ops/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tokengraft/core/detail/rope.h"
#include "tokengraft/core/detail/upload.h"

#include "ops/cpu/token_kernels.h"
#include "ops/gpu/gpu_kernels.h"

namespace tokengraft {

namespace {

/// The share of each wave that YaRN leaves as it is.
at::Tensor kept_by_yarn(const Rope& rope, const at::TensorOptions& options) {
  const auto dims = static_cast<double>(rope.dims);
  const auto index_with = [&](double turns) {
    return dims * std::log(static_cast<double>(rope.original_context) / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(rope.theta));
  };
  const double first =
      std::max(rope.whole_bounds ? std::floor(index_with(rope.high_turns)) : index_with(rope.high_turns), 0.0);
  const double last =
      std::min(rope.whole_bounds ? std::ceil(index_with(rope.low_turns)) : index_with(rope.low_turns), dims - 1);
  return 1 - ((at::arange(rope.dims / 2, options) - first) / (last == first ? 0.001 : last - first)).clamp(0, 1);
}

double theta_at(const Rope& rope, std::int64_t length) {
  if (rope.scaling != RopeScaling::dynamic || length <= rope.original_context) return rope.theta;
  const auto dims = static_cast<double>(rope.dims);
  const double stretch =
      rope.factor * static_cast<double>(length) / static_cast<double>(rope.original_context) - (rope.factor - 1);
  return rope.theta * std::pow(stretch, dims / (dims - 2));
}

/// In f32 and in transformers' order of operations: at far positions, one rounding more shows in the logits.
at::Tensor scaled_frequencies(const Rope& rope, std::int64_t length, at::Device device) {
  const auto options = at::dtype(at::kFloat).device(device);
  const auto periods = at::pow(theta_at(rope, length), at::arange(0, rope.dims, 2, options) / rope.dims);
  auto plain = periods.reciprocal();
  switch (rope.scaling) {
    case RopeScaling::linear:
      return rope.factor == 1 ? plain : plain / rope.factor;
    case RopeScaling::llama3: {
      const auto turns = rope.original_context / (2 * std::numbers::pi / plain);
      const auto kept = ((turns - rope.low_turns) / (rope.high_turns - rope.low_turns)).clamp(0, 1);
      return (1 - kept) * plain / rope.factor + kept * plain;
    }
    case RopeScaling::yarn: {
      const auto kept = kept_by_yarn(rope, options);
      return (rope.factor * periods).reciprocal() * (1 - kept) + plain * kept;
    }
    case RopeScaling::longrope: {
      auto factors = length > rope.original_context ? rope.long_factors : rope.short_factors;
      const auto stretches = detail::upload(at::from_blob(factors.data(), {rope.dims / 2}, at::kDouble), device);
      return (stretches.to(at::kFloat) * periods).reciprocal();
    }
    case RopeScaling::dynamic:
      break;
  }
  return plain;
}

}  // namespace

at::Tensor rope_frequencies(const Rope& rope, std::int64_t length, at::Device device) {
  auto frequencies = scaled_frequencies(rope, length, device);
  if (rope.still_waves > 0) frequencies.narrow(0, -rope.still_waves, rope.still_waves).zero_();
  return frequencies;
}

RopeTable::RopeTable(const Rope& rope, const at::Tensor& positions, std::span<const Document> documents,
                     at::ScalarType dtype)
    : layout_(rope.layout) {
  const bool by_length = rope.scaling == RopeScaling::longrope || rope.scaling == RopeScaling::dynamic;
  auto frequencies = rope_frequencies(rope, 0, positions.device());
  if (by_length && std::ranges::max(documents, {}, &Document::text_length).text_length > rope.original_context) {
    std::vector<at::Tensor> each;
    for (const auto& [tokens, length] : documents)
      each.push_back(rope_frequencies(rope, length, positions.device()).expand({tokens, 1, -1}));
    frequencies = at::cat(each);
  }
  // In f64 the sines are too: on ARM, the last bit of one depends on the angles beside it.
  const auto angles =
      (positions.to(at::kFloat).reshape({-1, 1, 1}) * frequencies).to(at::promote_types(dtype, at::kFloat));
  cos_ = angles.cos().mul_(rope.magnitude).to(dtype);
  sin_ = angles.sin().mul_(rope.magnitude).to(dtype);
}

at::Tensor RopeTable::apply(const at::Tensor& x, Ops ops) const {
  const auto half = cos_.size(2);
  if (layout_ == RopeLayout::halves && suits_kernels(ops, x)) return cpu_rope(x, cos_, sin_);
  if (layout_ == RopeLayout::halves && suits_gpu_kernels(ops, x, half)) return gpu_rope(x, cos_, sin_);

  const bool pairs = layout_ == RopeLayout::pairs;
  const auto axis = pairs ? 3 : 2;
  const auto parts = x.narrow(2, 0, 2 * half).unflatten(2, {pairs ? half : 2, pairs ? 2 : half}).unbind(axis);
  auto turned = at::stack({parts[0] * cos_ - parts[1] * sin_, parts[1] * cos_ + parts[0] * sin_}, axis).flatten(2);
  return 2 * half == x.size(2) ? turned : at::cat({turned, x.slice(2, 2 * half)}, 2);
}

}  // namespace tokengraft
