#include "decoder/cpu_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "decoder/lanes.h"

namespace tokengraft::kernels {
namespace {

/// Weights come from main memory, faster when they are asked for this many bytes early.
constexpr std::int64_t kPrefetchBytes = 4096;

/// out[r] = x . rows[r], for `Count` rows that lie `stride` apart.
template <int Count, class Element>
TOKENGRAFT_INLINE void dots(const float* x, const Element* rows, std::int64_t stride, std::int64_t width, float* out) {
  Floats sums[Count] = {};
  const char* ahead = reinterpret_cast<const char*>(rows + Count * stride) + kPrefetchBytes;
  std::int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    __builtin_prefetch(ahead + i * Count * sizeof(Element));
    if constexpr (sizeof(Element) > 2) __builtin_prefetch(ahead + i * Count * sizeof(Element) + 64);
    const Floats lanes = load(x + i);
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) sums[r] += lanes * load(rows + r * stride + i);
  }
#pragma GCC unroll 4
  for (int r = 0; r < Count; ++r) {
    if (i < width) sums[r] += load_tail(x + i, width - i) * load_tail(rows + r * stride + i, width - i);
    out[r] = sum(sums[r]);
  }
}

template <class Element>
TOKENGRAFT_INLINE void dot_rows(const Rows<const float>& x, const Element* rows, std::int64_t stride,
                                const Rows<float>& out) {
  std::int64_t n = 0;
  for (; n + 4 <= out.width; n += 4) {
    for (std::int64_t t = 0; t < x.count; ++t) dots<4>(x[t], rows + n * stride, stride, x.width, out[t] + n);
  }
  for (; n < out.width; ++n) {
    for (std::int64_t t = 0; t < x.count; ++t) dots<1>(x[t], rows + n * stride, stride, x.width, out[t] + n);
  }
}

TOKENGRAFT_INLINE void rms_norm_row(const float* x, const float* weight, float epsilon, std::int64_t width,
                                    float* out) {
  Floats squares = {};
  std::int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) squares += load(x + i) * load(x + i);
  if (i < width) squares += load_tail(x + i, width - i) * load_tail(x + i, width - i);
  const float scale = 1 / std::sqrt(sum(squares) / static_cast<float>(width) + epsilon);
#pragma omp simd
  for (std::int64_t j = 0; j < width; ++j) out[j] = x[j] * scale;
  if (weight == nullptr) return;
#pragma omp simd
  for (std::int64_t j = 0; j < width; ++j) out[j] *= weight[j];
}

TOKENGRAFT_INLINE void swiglu_row(const float* gate, const float* up, std::int64_t width, float* out) {
  std::int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    const Floats x = load(gate + i);
    store(out + i, x / (1.0F + exponential(-x)) * load(up + i));
  }
  for (; i < width; ++i) out[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
}

/// Turns scores, padded to whole vectors with minus infinity, into softmax(scale * scores).
TOKENGRAFT_INLINE void softmax(std::vector<float>& scores, float scale) {
  const float largest = *std::ranges::max_element(scores);
  Floats total = {};
  for (std::size_t i = 0; i < scores.size(); i += kLanes) {
    // The floor keeps the weighted values clear of denormals, which are slow.
    const Floats power = (load(&scores[i]) - largest) * scale;
    const Floats weights = power < -60.0F ? Floats{} : exponential(power);
    store(&scores[i], weights);
    total += weights;
  }
  const float inverse = 1 / sum(total);
  for (std::size_t i = 0; i < scores.size(); i += kLanes) store(&scores[i], load(&scores[i]) * inverse);
}

/// Adds weights . values to `Count` vectors of `out`, from column `first`.
template <int Count>
TOKENGRAFT_INLINE void add_values(const float* weights, const Rows<const float>& values, std::int64_t first,
                                  float* out) {
  Floats sums[Count] = {};
  for (std::int64_t n = 0; n < values.count; ++n) {
#pragma GCC unroll 8
    for (int v = 0; v < Count; ++v) sums[v] += weights[n] * load(values[n] + first + v * kLanes);
  }
#pragma GCC unroll 8
  for (int v = 0; v < Count; ++v) store(out + first + v * kLanes, load(out + first + v * kLanes) + sums[v]);
}

}  // namespace

bool has_bf16_products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

void dot_rows_f32(const Rows<const float>& x, const float* weights, const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA { dot_rows(x, weights, x.width, out); });
}

void dot_rows_bf16(const Rows<const float>& x, const std::uint16_t* weights, const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA { dot_rows(x, weights, x.width, out); });
}

void rms_norm(const Rows<const float>& x, const float* weight, float epsilon, const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < x.count; ++row) rms_norm_row(x[row], weight, epsilon, x.width, out[row]);
  });
}

void rotate_halves(const Rows<const float>& x, const float* cos, const float* sin, const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    const auto half = x.width / 2;
    for (std::int64_t row = 0; row < x.count; ++row) {
      const float* from = x[row];
      float* to = out[row];
#pragma omp simd
      for (std::int64_t i = 0; i < half; ++i) {
        to[i] = from[i] * cos[i] - from[half + i] * sin[i];
        to[half + i] = from[half + i] * cos[i] + from[i] * sin[i];
      }
    }
  });
}

void swiglu(const Rows<const float>& x, const Rows<float>& out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t row = 0; row < x.count; ++row) swiglu_row(x[row], x[row] + out.width, out.width, out[row]);
  });
}

void attend(const float* query, std::span<const HeadKeys> sets, float scale, float* out) {
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    const auto width = sets.front().keys.width;
    std::int64_t count = 0;
    for (const auto& set : sets) count += set.keys.count;
    std::vector<float> scores((count + kLanes - 1) / kLanes * kLanes, -std::numeric_limits<float>::infinity());
    float* next = scores.data();
    for (const auto& set : sets) {
      dot_rows({query, 1, width, width}, set.keys.data, set.keys.stride, {next, 1, set.keys.count, 0});
      next += set.keys.count;
    }
    softmax(scores, scale);

    std::fill_n(out, width, 0.0F);
    const float* weights = scores.data();
    for (const auto& set : sets) {
      std::int64_t i = 0;
      for (; i + 8 * kLanes <= width; i += 8 * kLanes) add_values<8>(weights, set.values, i, out);
      for (; i + kLanes <= width; i += kLanes) add_values<1>(weights, set.values, i, out);
      for (; i < width; ++i) {
        for (std::int64_t n = 0; n < set.values.count; ++n) out[i] += weights[n] * set.values[n][i];
      }
      weights += set.values.count;
    }
  });
}

}  // namespace tokengraft::kernels
