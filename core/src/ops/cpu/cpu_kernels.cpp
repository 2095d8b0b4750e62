#include "ops/cpu/cpu_kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include <ATen/Version.h>

#include "ops/cpu/lanes.h"

namespace tokengraft::kernels {
namespace {

/// Weights come from main memory, faster when they are asked for this many bytes early.
constexpr std::int64_t kPrefetchBytes = 4096;

/// out[t][n] = x[t] . rows[n], for `Tokens` from `token` on and `Count` from `row` on. Rows lie `stride` apart. Each
/// sum has the same order, whatever those numbers are.
template <int Tokens, int Count, class Element>
TOKENGRAFT_INLINE void dots(const Rows<const float>& x, std::int64_t token, const Element* rows, std::int64_t stride,
                            std::int64_t row, const Rows<float>& out) {
  rows += row * stride;
  Floats sums[Tokens][Count] = {};
  const char* ahead = reinterpret_cast<const char*>(rows + Count * stride) + kPrefetchBytes;
  std::int64_t i = 0;
  for (; i + kLanes <= x.width; i += kLanes) {
    __builtin_prefetch(ahead + i * Count * sizeof(Element));
    if constexpr (sizeof(Element) > 2) __builtin_prefetch(ahead + i * Count * sizeof(Element) + 64);
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) {
      const Floats weights = load(rows + r * stride + i);
#pragma GCC unroll 3
      for (int t = 0; t < Tokens; ++t) sums[t][r] += load(x[token + t] + i) * weights;
    }
  }
#pragma GCC unroll 3
  for (int t = 0; t < Tokens; ++t) {
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) {
      if (i < x.width)
        sums[t][r] += load_tail(x[token + t] + i, x.width - i) * load_tail(rows + r * stride + i, x.width - i);
      out[token + t][row + r] = sum(sums[t][r]);
    }
  }
}

template <class Element>
TOKENGRAFT_INLINE void dot_rows(const Rows<const float>& x, const Element* rows, std::int64_t stride,
                                const Rows<float>& out) {
  std::int64_t n = 0;
  for (; n + 4 <= out.width; n += 4) {
    std::int64_t t = 0;
    for (; t + 3 <= x.count; t += 3) dots<3, 4>(x, t, rows, stride, n, out);
    for (; t < x.count; ++t) dots<1, 4>(x, t, rows, stride, n, out);
  }
  for (; n < out.width; ++n) {
    for (std::int64_t t = 0; t < x.count; ++t) dots<1, 1>(x, t, rows, stride, n, out);
  }
}

/// Turns `count` dot products, padded to whole vectors with minus infinity, into the weights of attention.
TOKENGRAFT_INLINE void softmax(float* scores, std::int64_t count, const Scoring& scoring) {
  const float scale = scoring.cap > 0 ? scoring.cap : scoring.scale;
  for (std::int64_t i = 0; scoring.cap > 0 && i < count; i += kLanes) {
    const Floats raw = load(scores + i);
    store(scores + i, raw == -std::numeric_limits<float>::infinity()
                          ? raw
                          : hyperbolic_tangent(raw * (scoring.scale / scoring.cap)));
  }
  Floats highest = load(scores);
  for (auto i = kLanes; i < count; i += kLanes) highest = larger(highest, load(scores + i));
  const float largest = maximum(highest);
  Floats total = {};
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const Floats weights = softmax_term((load(scores + i) - largest) * scale);
    store(scores + i, weights);
    total += weights;
  }
  const float inverse =
      1 / (sum(total) + (std::isinf(scoring.sink) && scoring.sink < 0 ? 0 : std::exp(scoring.sink - largest * scale)));
  for (std::int64_t i = 0; i < count; i += kLanes) store(scores + i, load(scores + i) * inverse);
}

/// Adds weights . values to `Count` vectors of `out`, from column `first`.
template <int Count, class Element>
TOKENGRAFT_INLINE void add_values(const float* weights, const Rows<const Element>& values, std::int64_t first,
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

InstructionSet instruction_set() {
  static const auto chosen = [] {
    const auto name = at::get_cpu_capability();
    if (name == "AVX512") return InstructionSet::avx512;
    return name == "AVX2" ? InstructionSet::avx2 : InstructionSet::generic;
  }();
  return chosen;
}

bool has_bf16_products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

bool has_matrix_tiles() {
#ifdef __x86_64__
  constexpr unsigned kAmxBf16 = 1U << 22;
  std::array<unsigned, 4> leaf{};
  return __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]) != 0 && (leaf[3] & kAmxBf16) != 0;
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

template <class Element>
void attend(const float* query, std::span<const HeadKeys<Element>> sets, const Scoring& scoring, float* out) {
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
    softmax(scores.data(), count, scoring);

    std::fill_n(out, width, 0.0F);
    const float* weights = scores.data();
    for (const auto& set : sets) {
      std::int64_t i = 0;
      for (; i + 8 * kLanes <= width; i += 8 * kLanes) add_values<8>(weights, set.values, i, out);
      for (; i + kLanes <= width; i += kLanes) add_values<1>(weights, set.values, i, out);
      for (; i < width; ++i) {
        for (std::int64_t n = 0; n < set.values.count; ++n) out[i] += weights[n] * load_tail(set.values[n] + i, 1)[0];
      }
      weights += set.values.count;
    }
  });
}

template void attend(const float*, std::span<const HeadKeys<float>>, const Scoring&, float*);
template void attend(const float*, std::span<const HeadKeys<std::uint16_t>>, const Scoring&, float*);

}  // namespace tokengraft::kernels
