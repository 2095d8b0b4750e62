#include "formats/gguf/block_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/error.h"

// Each type rounds as llama.cpp's quantiser does without an importance matrix.
namespace tokengraft {
namespace {

using Values = std::span<const float>;

/// The first of those with the largest magnitude.
float extreme_in(Values values) {
  return std::ranges::max(values, {}, [](float x) { return std::abs(x); });
}

float reciprocal(float x) { return x == 0 ? 0 : 1 / x; }

struct Q8Block {
  static constexpr std::int64_t kWeights = 32;
  at::Half scale;
  std::array<std::int8_t, 32> codes;

  void fill(Values values) {
    const float step = std::abs(extreme_in(values)) / 127;
    scale = step;
    for (std::size_t i = 0; i < codes.size(); ++i)
      codes[i] = static_cast<std::int8_t>(std::round(values[i] * reciprocal(step)));
  }
};

struct Q4Block {
  static constexpr std::int64_t kWeights = 32;
  at::Half scale;
  std::array<std::uint8_t, 16> codes;  ///< Weight i, and above it weight i + 16.

  void fill(Values values) {
    const float step = extreme_in(values) / -8;
    scale = step;
    const auto code = [&](float x) { return std::min(15, static_cast<int>(x * reciprocal(step) + 8.5F)); };
    for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = code(values[i]) | code(values[i + 16]) << 4;
  }
};

/// 16 groups of 16 weights, each with a scale of 8 bits.
struct Q6Block {
  static constexpr std::int64_t kWeights = 256;
  static constexpr float kZero = 1e-15F;
  std::array<std::uint8_t, 128> low;
  std::array<std::uint8_t, 64> high;
  std::array<std::int8_t, 16> group_scales;
  at::Half scale;

  static float level(float x) { return (std::clamp(x, -32.0F, 31.0F) + 12582912.0F) - 12582912.0F; }

  /// The best fit of 19 spreads over the levels, where a weight's error counts by its square.
  static float fitted_step(Values group) {
    const float extreme = extreme_in(group);
    float best = 0;
    float most = 0;
    for (const int tenths : {0, -9, -8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9}) {
      if (std::abs(extreme) < kZero) break;
      const float factor = -(32 + 0.1F * static_cast<float>(tenths)) / extreme;
      float along = 0;
      float squares = 0;
      for (const float x : group) {
        along += x * x * x * level(factor * x);
        squares += x * x * level(factor * x) * level(factor * x);
      }
      if (squares == 0 || along * along <= most * squares) continue;
      best = along / squares;
      most = best * along;
    }
    return best;
  }

  void fill(Values values) {
    *this = {};
    std::array<float, 16> steps{};
    for (std::size_t g = 0; g < steps.size(); ++g) steps[g] = fitted_step(values.subspan(16 * g, 16));
    if (std::abs(extreme_in(steps)) < kZero) return;
    const float factor = -128 / extreme_in(steps);
    scale = 1 / factor;
    for (std::size_t g = 0; g < steps.size(); ++g)
      group_scales[g] = static_cast<std::int8_t>(std::min(127.0F, std::nearbyint(factor * steps[g])));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float step = scale * static_cast<float>(group_scales[i / 16]);
      const int code = 32 + (step == 0 ? 0 : static_cast<int>(level(values[i] / step)));
      low[i / 128 * 64 + i % 64] |= (code & 15) << (i % 128 / 64 * 4);
      high[i / 128 * 32 + i % 32] |= (code >> 4) << (i % 128 / 32 * 2);
    }
  }
};

template <class Block>
Bytes blocks_as(const LazyTensor& tensor, const std::string& name) {
  const auto runs = tensor.reshape({tensor.numel() / Block::kWeights, Block::kWeights});
  const auto read = [runs, name](std::int64_t first, std::int64_t count) {
    const auto refuse = [&] {
      fail(ErrorKind::unsupported, in_quotes(name), " has a weight that is too large to quantise, or is no number.");
    };
    const at::Tensor values = runs.rows(first, count).load().to(at::kFloat);
    if (!values.isfinite().all().item<bool>()) refuse();
    auto bytes = at::empty({count, std::int64_t{sizeof(Block)}}, at::kByte);
    at::parallel_for(0, count, 256, [&](std::int64_t begin, std::int64_t end) {
      for (auto i = begin; i < end; ++i) {
        Block block{};
        block.fill(Values(values.const_data_ptr<float>() + i * Block::kWeights, Block::kWeights));
        if (!std::isfinite(static_cast<float>(block.scale))) refuse();
        std::memcpy(static_cast<Block*>(bytes.data_ptr()) + i, &block, sizeof block);
      }
    });
    return bytes;
  };
  return LazyTensor::from_rows(DType::U8, {runs.shape()[0], std::int64_t{sizeof(Block)}}, read).bytes();
}

}  // namespace

std::int64_t block_weights(BlockType type) { return type == BlockType::q6_k ? Q6Block::kWeights : Q8Block::kWeights; }

Bytes quantized_blocks(const LazyTensor& tensor, BlockType type, const std::string& name) {
  if (type == BlockType::q6_k) return blocks_as<Q6Block>(tensor, name);
  return type == BlockType::q8_0 ? blocks_as<Q8Block>(tensor, name) : blocks_as<Q4Block>(tensor, name);
}

}  // namespace tokengraft
