#pragma once

#include "ops/cpu/int8_product.h"
#include "ops/cpu/lanes.h"

#define TOKENGRAFT_VNNI "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,fma"

// What the two sides of an int8 product must agree on, for each instruction set.
namespace tokengraft::kernels {

/// A tile's 6 x 16 sums fill twelve of AVX2's sixteen registers.
///
/// Widening each product would double the multiplications, so a span is summed in the two 16-bit halves of a lane:
/// one for the first two codes of each word, one for the last two. They may wrap on the way, as long as the true sum
/// fits. It is at most the product of the two sides' Euclidean norms, so the scales keep those within limits.
struct Avx2Tiling {
  using Vector = Floats;
  using Integers = NarrowLanes::Signed;
  static constexpr int kBias = 64;
  static constexpr bool kSumsInHalves = true;
};

inline constexpr float kRowNorm = 208;
inline constexpr float kFactorNorm = 152;
inline constexpr float kNormOfRounding = 3;  // 32 halves have the norm 2.83.
static_assert(kSpan == 64 && (kRowNorm + kNormOfRounding) * (kFactorNorm + kNormOfRounding) < 1 << 15);

/// A tile's 6 x 32 sums and their totals fill 24 of AVX-512's 32 registers.
struct VnniTiling {
  using Vector = WideFloats;
  using Integers = WideLanes::Signed;
  static constexpr int kBias = 128;
  static constexpr bool kSumsInHalves = false;
};

}  // namespace tokengraft::kernels
