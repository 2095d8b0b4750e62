// The left side of an int8 product.

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/cpu/int8_tilings.h"

namespace tokengraft::kernels {

#ifdef __x86_64__
namespace {

/// Zeros the values whose size is over `limit`, and returns a bit for each of those.
[[gnu::target("avx2,fma")]] inline std::uint64_t take_outliers(Floats& values, float limit) {
  const auto over = _mm256_cmp_ps(_mm256_andnot_ps(_mm256_set1_ps(-0.0F), values), _mm256_set1_ps(limit), _CMP_GT_OQ);
  values = _mm256_andnot_ps(over, values);
  return _mm256_movemask_ps(over);
}

[[gnu::target(TOKENGRAFT_VNNI)]] inline std::uint64_t take_outliers(WideFloats& values, float limit) {
  const auto over = _mm512_cmp_ps_mask(_mm512_abs_ps(values), _mm512_set1_ps(limit), _CMP_GT_OQ);
  values = _mm512_mask_mov_ps(values, over, WideFloats{});
  return over;
}

/// Writes a span's codes, and the offset that goes with them.
[[gnu::target("avx2,fma")]] inline void store_codes(const Floats (&values)[8], float inverse, RoundedSpan& span) {
  __m256i halves = {};
#pragma GCC unroll 2
  for (std::int64_t i = 0; i < 8; i += 4) {
    __m256i words[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) words[k] = _mm256_cvtps_epi32(values[i + k] * inverse);
    const auto bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
    const auto ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    std::memcpy(span.codes + i * kLanes, &ordered, sizeof ordered);
    halves = _mm256_sub_epi16(halves, _mm256_maddubs_epi16(_mm256_set1_epi8(Avx2Tiling::kBias), bytes));
  }
  auto sums = _mm_add_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0b1110));
  span.offset = _mm_cvtsi128_si32(_mm_add_epi16(sums, _mm_shuffle_epi32(sums, 1)));
}

[[gnu::target(TOKENGRAFT_VNNI)]] inline void store_codes(const WideFloats (&values)[4], float inverse,
                                                         RoundedSpan& span) {
  using Integers = VnniTiling::Integers;
  using Bytes = std::int8_t __attribute__((vector_size(16)));
  Integers total = {};
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < 4; ++i) {
    const auto words = _mm512_maskz_cvtps_epi32(0xffff, values[i] * inverse);
    const auto bytes = reinterpret_cast<Bytes>(_mm512_maskz_cvtsepi32_epi8(0xffff, words));
    std::memcpy(span.codes + i * sizeof bytes, &bytes, sizeof bytes);
    total += reinterpret_cast<Integers>(_mm512_maskz_cvtepi8_epi32(0xffff, reinterpret_cast<__m128i>(bytes)));
  }
  span.offset = static_cast<std::int32_t>(sum(__builtin_convertvector(total, WideFloats))) * -VnniTiling::kBias;
}

/// The highest code for a span's largest value that keeps within kRowNorm.
TOKENGRAFT_INLINE float limited_top(const Floats (&values)[8], float largest) {
  const float inverse = 1 / largest;
  Floats squares = {};
#pragma GCC unroll 8
  for (const auto& each : values) squares += (each * inverse) * (each * inverse);
  const float norm = std::sqrt(std::max((squares[0] + squares[4]) + (squares[1] + squares[5]),
                                        (squares[2] + squares[6]) + (squares[3] + squares[7])));
  return norm * 127 > kRowNorm ? std::floor(kRowNorm / norm) : 127;
}

template <class Vector>
TOKENGRAFT_INLINE Vector sizes_of(const Vector& values) {
  return reinterpret_cast<Vector>(reinterpret_cast<typename LanesOf<Vector>::Unsigned>(values) & 0x7fffffff);
}

template <class Vector>
TOKENGRAFT_INLINE float mean_size(const float* values, std::int64_t width) {
  constexpr std::int64_t kSums = 4;
  Vector sums[kSums] = {};
  std::int64_t i = 0;
  for (; i + kSums * kLanesOf<Vector> <= width; i += kSums * kLanesOf<Vector>) {
#pragma GCC unroll 4
    for (int k = 0; k < kSums; ++k) sums[k] += sizes_of(load<Vector>(values + i + k * kLanesOf<Vector>));
  }
  for (; i < width; i += kLanesOf<Vector>)
    sums[0] += sizes_of(load_tail<Vector>(values + i, std::min(kLanesOf<Vector>, width - i)));
  return sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(width);
}

/// Returns a bit for each value that it leaves out.
template <class Tiling>
TOKENGRAFT_INLINE std::uint64_t round_values(const float* from, float limit, RoundedSpan& span) {
  using Vector = typename Tiling::Vector;
  Vector values[kSpan / kLanesOf<Vector>];
  Vector sizes = {};
  std::uint64_t taken = 0;
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < kSpan; i += kLanesOf<Vector>) {
    auto& own = values[i / kLanesOf<Vector>];
    own = load<Vector>(from + i);
    taken |= take_outliers(own, limit) << i;
    sizes = larger(sizes, sizes_of(own));
  }
  const float size = maximum(sizes) + 1e-30F;
  float top = 127;
  if constexpr (Tiling::kSumsInHalves) top = limited_top(values, size);
  span.scale = std::isfinite(limit) ? size / top : NAN;
  store_codes(values, top / size, span);
  return taken;
}

template <class Tiling>
TOKENGRAFT_INLINE void round_spans(const float* values, std::int64_t width, int ratio, RoundedSpan* spans,
                                   Outlier* outliers) {
  const float limit = mean_size<typename Tiling::Vector>(values, width) * static_cast<float>(ratio) + 1e-30F;
  const auto whole = width / kSpan;
  alignas(64) float padded[kSpan];
  if (whole * kSpan < width) std::fill(std::copy(values + whole * kSpan, values + width, padded), padded + kSpan, 0.0F);
  for (std::int64_t s = 0; s * kSpan < width; ++s) {
    auto taken = round_values<Tiling>(s < whole ? values + s * kSpan : padded, limit, spans[s]);
    spans[s].outliers = outliers;
    // A span has none about as often as one. So the first is written either way, with no branch to guess.
    do {
      const auto place = s * kSpan + std::countr_zero(taken) % kSpan;
      *outliers = {static_cast<std::uint32_t>(place), values[place]};
      outliers += taken != 0 ? 1 : 0;
      taken &= taken - 1;
    } while (taken != 0);
    spans[s].outliers_end = outliers;
  }
}

template <class... Arguments>
[[gnu::target(TOKENGRAFT_VNNI ",bmi"), gnu::flatten]] void round_for_vnni(Arguments... arguments) {
  round_spans<VnniTiling>(arguments...);
}

template <class... Arguments>
[[gnu::target("avx2,fma,bmi"), gnu::flatten]] void round_for_avx2(Arguments... arguments) {
  round_spans<Avx2Tiling>(arguments...);
}

}  // namespace

void round_row(const float* values, std::int64_t width, int ratio, RoundedSpan* spans, Outlier* outliers) {
  has_vnni() ? round_for_vnni(values, width, ratio, spans, outliers)
             : round_for_avx2(values, width, ratio, spans, outliers);
}
#else
void round_row(const float*, std::int64_t, int, RoundedSpan*, Outlier*) {}
#endif

}  // namespace tokengraft::kernels
