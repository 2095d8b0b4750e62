#include "formats/gguf/rewrite/random_rounding.h"

#include <algorithm>
#include <cmath>
#include <span>

#include <ATen/ATen.h>

#include "formats/gguf/block_types.h"

namespace tokengraft {
namespace {

/// From 0 to under 1, by SplitMix64.
float draw_at(std::uint64_t place) {
  auto bits = (place + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<float>(bits >> 40) * 0x1p-24F;
}

/// A block's largest weight sets its step, and stays.
void round_block(std::span<float> block, std::uint64_t place) {
  constexpr float kSteps = 127;
  float largest = 0;
  for (const float weight : block) largest = std::max(largest, std::abs(weight));
  const float step = largest / kSteps;
  if (step == 0) return;
  for (float& weight : block) {
    if (std::abs(weight) < largest)
      weight = step * std::clamp(std::floor(weight / step + draw_at(place)), -kSteps, kSteps);
    ++place;
  }
}

}  // namespace

LazyTensor rounded_at_random_for_q8_0(const LazyTensor& tensor) {
  const auto size = block_weights(BlockType::q8_0);
  const auto blocks = tensor.to(DType::F32).reshape({tensor.numel() / size, size});
  const auto read = [blocks, size](std::int64_t first, std::int64_t count) {
    auto values = blocks.rows(first, count).load();
    const std::span all(values.mutable_data_ptr<float>(), values.numel());
    for (std::int64_t i = 0; i < count; ++i) round_block(all.subspan(i * size, size), (first + i) * size);
    return values;
  };
  return LazyTensor::from_rows(DType::F32, blocks.shape(), read).reshape(tensor.shape());
}

}  // namespace tokengraft
