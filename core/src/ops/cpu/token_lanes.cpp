#include "ops/cpu/token_lanes.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/lanes.h"

namespace tokengraft::kernels {
namespace {

/// So many weights of each row are widened at a time, and stay in the first cache.
constexpr std::int64_t kWidened = 384;

/// `sums` [Height][2 vectors] += `rows` [Height][kWidened] times a group. Meanwhile it asks for the weights at `ahead`.
template <class Vector, int Height>
TOKENGRAFT_INLINE void add_group(const float* rows, const float* group, std::int64_t depth, const char* ahead,
                                 std::int64_t ahead_step, float* sums) {
  constexpr std::int64_t kFloats = sizeof(Vector) / sizeof(float);
  Vector totals[2 * Height];
#pragma GCC unroll 24
  for (int i = 0; i < 2 * Height; ++i) std::memcpy(&totals[i], sums + i * kFloats, sizeof(Vector));
  for (std::int64_t k = 0; k < depth; ++k, group += 2 * kFloats, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    Vector low;
    Vector high;
    std::memcpy(&low, group, sizeof low);
    std::memcpy(&high, group + kFloats, sizeof high);
#pragma GCC unroll 12
    for (std::int64_t r = 0; r < Height; ++r) {
      totals[2 * r] += rows[r * kWidened + k] * low;
      totals[2 * r + 1] += rows[r * kWidened + k] * high;
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < 2 * Height; ++i) std::memcpy(sums + i * kFloats, &totals[i], sizeof(Vector));
}

template <class Vector, int Height, class Element>
TOKENGRAFT_INLINE void multiply_groups(const float* groups, const Matrix& weights, const Rows<float>& out) {
  constexpr std::int64_t kGroup = 2 * sizeof(Vector) / sizeof(float);
  const auto depth = weights.columns;
  const auto group_count = (out.count + kGroup - 1) / kGroup;
  alignas(64) float rows[Height * kWidened] = {};
  std::vector<float> sums(group_count * Height * kGroup);
  for (std::int64_t first = 0; first < weights.rows; first += Height) {
    const auto height = std::min<std::int64_t>(Height, weights.rows - first);
    const auto* const tile = static_cast<const Element*>(weights.data) + first * depth;
    std::ranges::fill(sums, 0.0F);
    for (std::int64_t k = 0; k < depth; k += kWidened) {
      const auto count = std::min(kWidened, depth - k);
      for (std::int64_t r = 0; r < height; ++r) {
        std::int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) store(rows + r * kWidened + i, load(tile + r * depth + k + i));
        if (i < count) store(rows + r * kWidened + i, load_tail(tile + r * depth + k + i, count - i));
      }
      const auto* const next_tile = reinterpret_cast<const char*>(tile + Height * (depth + k));
      for (std::int64_t g = 0; g < group_count; ++g)
        add_group<Vector, Height>(rows, groups + (g * depth + k) * kGroup, count, next_tile, Height * sizeof(Element),
                                  sums.data() + g * Height * kGroup);
    }
    for (std::int64_t t = 0; t < out.count; ++t) {
      for (std::int64_t r = 0; r < height; ++r)
        out[t][first + r] = sums[(t / kGroup * Height + r) * kGroup + t % kGroup];
    }
  }
}

template <class Vector, int Height>
TOKENGRAFT_INLINE void multiply_stored(const float* groups, const Matrix& weights, const Rows<float>& out) {
  weights.bf16 ? multiply_groups<Vector, Height, std::uint16_t>(groups, weights, out)
               : multiply_groups<Vector, Height, float>(groups, weights, out);
}

}  // namespace

std::int64_t token_group() { return instruction_set() == InstructionSet::avx512 ? 4 * kLanes : 2 * kLanes; }

void multiply_token_groups(const float* groups, const Matrix& weights, const Rows<float>& out) {
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    multiply_stored<Vector, kLanesOf<Vector> * 3 / 4>(groups, weights, out);
  });
}

}  // namespace tokengraft::kernels
