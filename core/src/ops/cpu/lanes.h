#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/cpu/cpu_kernels.h"

// Eight or sixteen floats in the compiler's own vector type, which becomes whatever instructions its caller is compiled
// for.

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

struct NarrowLanes {
  using Values = Floats;
  using Unsigned = Words;
  using Signed = std::int32_t __attribute__((vector_size(32)));
  using Halves = HalfWords;
};

struct WideLanes {
  using Values = WideFloats;
  using Unsigned = std::uint32_t __attribute__((vector_size(64)));
  using Signed = std::int32_t __attribute__((vector_size(64)));
  using Halves = std::uint16_t __attribute__((vector_size(32)));
};

template <class Vector, class Element>
TOKENGRAFT_INLINE Vector lanes_at(const Element* from) {
  Vector lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <class Vector>
using LanesOf = std::conditional_t<sizeof(Vector) == sizeof(WideFloats), WideLanes, NarrowLanes>;

template <class Vector>
inline constexpr std::int64_t kLanesOf = sizeof(Vector) / sizeof(float);

/// `run_widest` for a body that takes its vector as a template argument, and so can use AVX-512 too.
template <class Body>
void run_with_vectors(const Body& body) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::avx512)
    return run_with_avx512([&]() TOKENGRAFT_INLINE_LAMBDA { body.template operator()<WideFloats>(); });
#endif
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA { body.template operator()<Floats>(); });
}

template <class Vector = Floats>
TOKENGRAFT_INLINE Vector load(const float* from) {
  return lanes_at<Vector>(from);
}

/// A bf16 is the upper half of its f32.
template <class Vector = Floats>
TOKENGRAFT_INLINE Vector load(const std::uint16_t* from) {
  using Lanes = LanesOf<Vector>;
  return reinterpret_cast<Vector>(
      __builtin_convertvector(lanes_at<typename Lanes::Halves>(from), typename Lanes::Unsigned) << 16);
}

/// The last `count` elements of a row, and zeros after them.
template <class Vector = Floats, class Element>
TOKENGRAFT_INLINE Vector load_tail(const Element* from, std::int64_t count) {
  if (count == kLanesOf<Vector>) return load<Vector>(from);  // GCC would copy it in halves.
  Element padded[kLanesOf<Vector>] = {};
  std::memcpy(padded, from, count * sizeof(Element));
  return load<Vector>(padded);
}

template <class Vector>
TOKENGRAFT_INLINE void store(float* to, const Vector& lanes, std::int64_t count = kLanesOf<Vector>) {
  const Vector copy = lanes;  // So that the original can stay in a register.
  count == kLanesOf<Vector> ? std::memcpy(to, &lanes, sizeof lanes) : std::memcpy(to, &copy, count * sizeof(float));
}

/// Calls `step(first, count)` on each vector of a row. Only for the last can `count` be less than a whole one.
template <class Vector, class Step>
TOKENGRAFT_INLINE void for_each_vector(std::int64_t width, const Step& step) {
  std::int64_t i = 0;
  for (; i + kLanesOf<Vector> <= width; i += kLanesOf<Vector>) step(i, kLanesOf<Vector>);
  if (i < width) step(i, width - i);
}

template <class Vector>
TOKENGRAFT_INLINE Vector larger(const Vector& a, const Vector& b) {
  return b > a ? b : a;
}

TOKENGRAFT_INLINE Floats low_half(const WideFloats& v) { return __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7); }

TOKENGRAFT_INLINE Floats high_half(const WideFloats& v) {
  return __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15);
}

TOKENGRAFT_INLINE float sum(const Floats& v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

TOKENGRAFT_INLINE float sum(const WideFloats& v) { return sum(low_half(v) + high_half(v)); }

TOKENGRAFT_INLINE float maximum(const Floats& v) {
  const Floats halves = larger(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  const Floats pairs = larger(halves, __builtin_shufflevector(halves, halves, 2, 3, 0, 1, 6, 7, 4, 5));
  return pairs[1] > pairs[0] ? pairs[1] : pairs[0];
}

TOKENGRAFT_INLINE float maximum(const WideFloats& v) { return maximum(larger(low_half(v), high_half(v))); }

template <class Vector = Floats>
TOKENGRAFT_INLINE float dot(const float* a, const float* b, std::int64_t width) {
  Vector sums = {};
  for_each_vector<Vector>(width, [&](std::int64_t i, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
    sums += load_tail<Vector>(a + i, count) * load_tail<Vector>(b + i, count);
  });
  return sum(sums);
}

/// 1.5 * 2^23: adding it leaves the nearest integer in the low bits.
inline constexpr float kRounder = 12582912;

/// e^x to about one part in 10^7, with x clamped to the range of normal results. NaN stays NaN.
template <class Vector>
TOKENGRAFT_INLINE Vector exponential(const Vector& power) {
  Vector x = power < -87.0F ? Vector{} - 87.0F : power;
  x = x > 88.0F ? Vector{} + 88.0F : x;
  const Vector shifted = x * 1.44269504F + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - n * 0.693359375F + n * 2.12194440e-4F;  // x - n ln 2, with ln 2 in two parts.
  Vector series = r * (1.0F / 5040) + 1.0F / 720;
  series = ((((series * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1.0F;
  return (series * r + 1.0F) *
         reinterpret_cast<Vector>((reinterpret_cast<typename LanesOf<Vector>::Unsigned>(shifted) + 127) << 23);
}

/// To about 10^-7, and to that share of a small result.
template <class Vector>
TOKENGRAFT_INLINE Vector hyperbolic_tangent(const Vector& x) {
  const Vector square = x * x;
  const Vector series =
      x + x * square * (-1.0F / 3 + square * (2.0F / 15 + square * (-17.0F / 315 + square * (62.0F / 2835))));
  return square < 0.0625F ? series : 1.0F - 2.0F / (exponential(2.0F * x) + 1.0F);
}

/// The same for a softmax, whose powers are at most 0. The floor keeps products with it clear of denormals, which are
/// slow.
template <class Vector>
TOKENGRAFT_INLINE Vector softmax_term(const Vector& power) {
  return power < -40.0F ? Vector{} : exponential(power);
}

}  // namespace tokengraft::kernels
