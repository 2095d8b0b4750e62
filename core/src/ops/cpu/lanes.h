#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "ops/cpu/cpu_kernels.h"

// Eight floats in the compiler's own vector type, which becomes whatever instructions its caller is compiled for.

// Everything here is inlined, so no vector crosses a function boundary.
#pragma GCC diagnostic ignored "-Wpsabi"
#define TOKENGRAFT_INLINE [[gnu::always_inline]] inline
#define TOKENGRAFT_INLINE_LAMBDA __attribute__((always_inline))

namespace tokengraft::kernels {

enum class InstructionSet : std::uint8_t { generic, avx2, avx512 };

/// The one that LibTorch chose for its own kernels, so ATEN_CPU_CAPABILITY lowers both.
InstructionSet instruction_set();

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2,fma")]] void run_with_avx2(const Body& body) {
  body();
}

template <class Body>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma")]] void run_with_avx512(const Body& body) {
  body();
}
#endif

/// Compiles `body` with and without AVX2, and runs the best copy that this CPU can.
template <class Body>
void run_widest(const Body& body) {
#ifdef __x86_64__
  if (instruction_set() != InstructionSet::generic) return run_with_avx2(body);
#endif
  body();
}

inline constexpr std::int64_t kLanes = 8;
using Floats = float __attribute__((vector_size(32)));
using WideFloats = float __attribute__((vector_size(64)));  ///< For AVX-512.
using Words = std::uint32_t __attribute__((vector_size(32)));
using HalfWords = std::uint16_t __attribute__((vector_size(16)));

TOKENGRAFT_INLINE Floats load(const float* from) {
  Floats lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

/// A bf16 is the upper half of its f32.
TOKENGRAFT_INLINE Floats load(const std::uint16_t* from) {
  HalfWords halves;
  std::memcpy(&halves, from, sizeof halves);
  return reinterpret_cast<Floats>(__builtin_convertvector(halves, Words) << 16);
}

/// The last `count` elements of a row, and zeros after them.
template <class Element>
TOKENGRAFT_INLINE Floats load_tail(const Element* from, std::int64_t count) {
  Element padded[kLanes] = {};
  std::memcpy(padded, from, count * sizeof(Element));
  return load(padded);
}

TOKENGRAFT_INLINE void store(float* to, const Floats& lanes, std::int64_t count = kLanes) {
  std::memcpy(to, &lanes, count * sizeof(float));
}

TOKENGRAFT_INLINE float sum(const Floats& v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

TOKENGRAFT_INLINE float maximum(const Floats& v) {
  const auto larger = [](const Floats& a, const Floats& b) TOKENGRAFT_INLINE_LAMBDA { return b > a ? b : a; };
  const Floats halves = larger(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  const Floats pairs = larger(halves, __builtin_shufflevector(halves, halves, 2, 3, 0, 1, 6, 7, 4, 5));
  return pairs[1] > pairs[0] ? pairs[1] : pairs[0];
}

TOKENGRAFT_INLINE float dot(const float* a, const float* b, std::int64_t count) {
  Floats sums = {};
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sums += load(a + i) * load(b + i);
  if (i < count) sums += load_tail(a + i, count - i) * load_tail(b + i, count - i);
  return sum(sums);
}

/// 1.5 * 2^23: adding it leaves the nearest integer in the low bits.
inline constexpr float kRounder = 12582912;

/// e^x to about one part in 10^7, with x clamped to the range of normal results. NaN stays NaN.
TOKENGRAFT_INLINE Floats exponential(const Floats& power) {
  Floats x = power < -87.0F ? Floats{} - 87.0F : power;
  x = x > 88.0F ? Floats{} + 88.0F : x;
  const Floats shifted = x * 1.44269504F + kRounder;
  const Floats n = shifted - kRounder;
  const Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;  // x - n ln 2, with ln 2 in two parts.
  Floats series = r * (1.0F / 5040) + 1.0F / 720;
  series = ((((series * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1.0F;
  return (series * r + 1.0F) * reinterpret_cast<Floats>((reinterpret_cast<Words>(shifted) + 127) << 23);
}

/// To about 10^-7, and to that share of a small result.
TOKENGRAFT_INLINE Floats hyperbolic_tangent(const Floats& x) {
  const Floats square = x * x;
  const Floats series =
      x + x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
  return square < 0.0625F ? series : 1.0F - 2.0F / (exponential(2.0F * x) + 1.0F);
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
  for (auto i = kLanes; i < count; i += kLanes) highest = load(scores + i) > highest ? load(scores + i) : highest;
  const float largest = maximum(highest);
  Floats total = {};
  for (std::int64_t i = 0; i < count; i += kLanes) {
    // The floor keeps the weighted values clear of denormals, which are slow.
    const Floats power = (load(scores + i) - largest) * scale;
    const Floats weights = power < -40.0F ? Floats{} : exponential(power);
    store(scores + i, weights);
    total += weights;
  }
  const float inverse =
      1 / (sum(total) + (std::isinf(scoring.sink) && scoring.sink < 0 ? 0 : std::exp(scoring.sink - largest * scale)));
  for (std::int64_t i = 0; i < count; i += kLanes) store(scores + i, load(scores + i) * inverse);
}

}  // namespace tokengraft::kernels
