#include "ops/cpu/int8_product.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "ops/cpu/panel_packing.h"

#define TOKENGRAFT_VNNI "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,fma"

namespace tokengraft::kernels {
namespace {

constexpr std::int64_t kSpanWords = kSpan / 4;
/// A tile's rows of x stay in the first cache, and the packed panels in the second.
constexpr std::int64_t kMaxSpans = 1024 / kSpan;

/// A tile's 6 x 16 sums fill twelve of AVX2's sixteen registers.
///
/// Widening each product would double the multiplications, so a span is summed in the two 16-bit halves of a lane:
/// one for the first two codes of each word, one for the last two. They may wrap on the way, as long as the true sum
/// fits. It is at most the product of the two sides' Euclidean norms, so the scales keep those within limits.
struct Avx2Tiling {
  using Vector = Floats;
  using Integers = std::int32_t __attribute__((vector_size(32)));
  static constexpr int kRows = 6;
  static constexpr int kVectors = 2;
  static constexpr int kBias = 64;
  static constexpr std::int64_t kPackedBytes = 224 << 10;
  static constexpr bool kSumsInHalves = true;
};

constexpr float kRowNorm = 208;
constexpr float kFactorNorm = 152;
constexpr float kNormOfRounding = 3;  // 32 halves have the norm 2.83.
static_assert(kSpan == 64 && (kRowNorm + kNormOfRounding) * (kFactorNorm + kNormOfRounding) < 1 << 15);

/// A tile's 6 x 64 sums fill 24 of AVX-512's 32 registers.
struct VnniTiling {
  using Vector = WideFloats;
  using Integers = std::int32_t __attribute__((vector_size(64)));
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;
  static constexpr int kBias = 128;
  static constexpr std::int64_t kPackedBytes = 448 << 10;
  static constexpr bool kSumsInHalves = false;
};

#ifdef __x86_64__
/// Adds to each lane the four products of a word of unsigned codes and one of signed inputs.
[[gnu::target("avx2,fma")]] inline void add_products(Avx2Tiling::Integers& sums, const Avx2Tiling::Integers& codes,
                                                     const Avx2Tiling::Integers& inputs) {
  const auto pairs = _mm256_maddubs_epi16(reinterpret_cast<__m256i>(codes), reinterpret_cast<__m256i>(inputs));
  auto held = sums;  // With the intrinsic, GCC multiplies ahead, and runs out of registers.
  asm("vpaddw %1, %0, %0" : "+x"(held) : "x"(pairs));
  sums = held;
}

[[gnu::target("avx2,fma")]] inline void join_halves(Avx2Tiling::Integers& sums) {
  const auto joined = _mm256_madd_epi16(reinterpret_cast<__m256i>(sums), _mm256_set1_epi16(1));
  sums = reinterpret_cast<Avx2Tiling::Integers>(joined);
}

[[gnu::target(TOKENGRAFT_VNNI)]] inline void add_products(VnniTiling::Integers& sums, const VnniTiling::Integers& codes,
                                                          const VnniTiling::Integers& inputs) {
  auto held = sums;  // With the intrinsic, GCC copies the sums to and fro.
  asm("vpdpbusd %2, %1, %0" : "+v"(held) : "v"(codes), "v"(inputs));
  sums = held;
}

/// Fills every lane. Outside a function that names its instructions, GCC does that one lane at a time.
[[gnu::target("avx2,fma")]] inline void spread(std::int32_t word, Avx2Tiling::Integers& lanes) {
  lanes = reinterpret_cast<Avx2Tiling::Integers>(_mm256_set1_epi32(word));
}

[[gnu::target(TOKENGRAFT_VNNI)]] inline void spread(std::int32_t word, VnniTiling::Integers& lanes) {
  lanes = reinterpret_cast<VnniTiling::Integers>(_mm512_set1_epi32(word));
}
#endif

template <class Tiling>
constexpr std::int64_t kWidthOf = Tiling::kVectors * sizeof(typename Tiling::Vector) / sizeof(float);

/// One span of one panel. A word holds a column's codes for four rows, lowest first.
template <class Tiling>
struct alignas(64) PackedSpan {
  typename Tiling::Integers words[kSpanWords][Tiling::kVectors];
  typename Tiling::Vector scales[Tiling::kVectors];
};

/// One row of one panel in bf16, for the outliers. A word's halves hold columns that lie a vector apart, lowest first.
template <class Tiling>
struct alignas(sizeof(typename Tiling::Vector)) HalvedRow {
  typename Tiling::Integers words[Tiling::kVectors / 2];
};

constexpr std::int32_t kUpperHalf = -0x10000;

/// Some spans of a panel, from the factor's row `first_row` on.
template <class Tiling>
struct Panel {
  PackedSpan<Tiling>* spans;
  HalvedRow<Tiling>* rows;
  std::int64_t first_row;

  [[nodiscard]] const HalvedRow<Tiling>& row(const Outlier& outlier) const { return rows[outlier.place - first_row]; }
};

template <class Vector>
TOKENGRAFT_INLINE Vector load_as(const void* from) {
  Vector lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

/// Sizes compare as their bits do, and NaN is then the largest.
template <class Integers>
TOKENGRAFT_INLINE Integers larger_size(const Integers& so_far, const float* values) {
  const auto size = load_as<Integers>(values) & 0x7fffffff;
  return size > so_far ? size : so_far;
}

/// Lowers the code of each column's largest value as far as kFactorNorm demands.
TOKENGRAFT_INLINE void limit_columns(const float* floats, const Floats& largest, Floats& top) {
  const Floats inverse = 1.0F / largest;
  Floats squares[4] = {};
  for (std::int64_t word = 0; word < kSpanWords; ++word) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      const Floats shares = load(floats + (4 * word + k) * kWidthOf<Avx2Tiling>) * inverse;
      squares[k] += shares * shares;
    }
  }
  const Floats low = squares[0] + squares[1];
  const Floats high = squares[2] + squares[3];
  Floats norms = low > high ? low : high;
  for (int lane = 0; lane < kLanes; ++lane) norms[lane] = std::sqrt(norms[lane]);
  const Floats allowed = norms * top > kFactorNorm ? kFactorNorm / norms : top;
  top = __builtin_convertvector(__builtin_convertvector(allowed, Avx2Tiling::Integers), Floats);
}

/// `floats` is [kSpan, the panel's width].
template <class Tiling>
TOKENGRAFT_INLINE void round_span(const float* floats, PackedSpan<Tiling>& span) {
  using Vector = typename Tiling::Vector;
  using Integers = typename Tiling::Integers;
  constexpr auto kWidth = kWidthOf<Tiling>;
  for (int v = 0; v < Tiling::kVectors; ++v, floats += kWidth / Tiling::kVectors) {
    Integers largest = {};
#pragma GCC unroll 8
    for (std::int64_t k = 0; k < kSpan; ++k) largest = larger_size(largest, floats + k * kWidth);
    const Vector size = reinterpret_cast<Vector>(largest) + 1e-30F;
    Vector top = Vector{} + (Tiling::kBias - 1);
    if constexpr (Tiling::kSumsInHalves) limit_columns(floats, size, top);
    span.scales[v] = size / top;
    const Vector inverse = 1.0F / span.scales[v];
    for (std::int64_t word = 0; word < kSpanWords; ++word) {
      Integers codes = {};
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const Vector shifted = load_as<Vector>(floats + (4 * word + k) * kWidth) * inverse + (kRounder + Tiling::kBias);
        codes |= (reinterpret_cast<Integers>(shifted) & 255) << 8 * k;
      }
      span.words[word][v] = codes;
    }
  }
}

template <class Tiling>
TOKENGRAFT_INLINE void halve_span(const float* floats, HalvedRow<Tiling>* rows) {
  using Integers = typename Tiling::Integers;
  constexpr auto kFloats = kWidthOf<Tiling> / Tiling::kVectors;
  for (std::int64_t k = 0; k < kSpan; ++k) {
#pragma GCC unroll 2
    for (int v = 0; v < Tiling::kVectors / 2; ++v, floats += 2 * kFloats) {
      const Integers low = load_as<Integers>(floats) + 0x8000;
      const Integers high = load_as<Integers>(floats + kFloats) + 0x8000;
      rows[k].words[v] = (low >> 16 & 0xffff) | (high & kUpperHalf);
    }
  }
}

template <class Tiling, class Factor>
TOKENGRAFT_INLINE void pack_panel(const Factor& factor, const Panel<Tiling>& panel) {
  constexpr auto kWidth = kWidthOf<Tiling>;
  alignas(64) float floats[kSpan * kWidth];
  for (std::int64_t k = 0; k < factor.rows; k += kSpan) {
    const auto rows = std::min(kSpan, factor.rows - k);
    if (rows < kSpan || factor.columns < kWidth) std::fill_n(floats, kSpan * kWidth, 0.0F);
    fill_panels<kWidth>(factor.block(k, rows, 0, factor.columns), floats);
    round_span(floats, panel.spans[k / kSpan]);
    halve_span(floats, panel.rows + k);
  }
}

TOKENGRAFT_INLINE std::span<const Outlier> outliers_in(const RoundedSpan* spans, std::int64_t count) {
  return {spans[0].outliers, spans[count - 1].outliers_end};
}

template <class Tiling>
TOKENGRAFT_INLINE void add_outliers(std::span<const Outlier> outliers, const Panel<Tiling>& panel,
                                    typename Tiling::Vector* totals) {
  using Vector = typename Tiling::Vector;
  Vector sums[Tiling::kVectors] = {};
  for (const auto& outlier : outliers) {
    const auto& row = panel.row(outlier);
#pragma GCC unroll 2
    for (int v = 0; v < Tiling::kVectors; v += 2) {
      sums[v] += reinterpret_cast<Vector>(row.words[v / 2] << 16) * outlier.value;
      sums[v + 1] += reinterpret_cast<Vector>(row.words[v / 2] & kUpperHalf) * outlier.value;
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < Tiling::kVectors; ++v) totals[v] += sums[v];
}

/// Up to a tile's rows of x times one panel.
template <class Tiling>
TOKENGRAFT_INLINE void multiply_rounded_tile(const Rows<const RoundedSpan>& x, const Panel<Tiling>& panel,
                                             const Rows<float>& out, Addend addend) {
  using Vector = typename Tiling::Vector;
  using Integers = typename Tiling::Integers;
  constexpr int kRows = Tiling::kRows;
  constexpr int kVectors = Tiling::kVectors;
  constexpr auto kWidth = kWidthOf<Tiling>;
  const RoundedSpan* rows[kRows];
  Vector totals[kRows][kVectors];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const auto row = std::min<std::int64_t>(r, out.count - 1);
    rows[r] = x[row];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      totals[r][v] = Vector{};
      __builtin_prefetch(out[row] + v * kWidth / kVectors, 1);
    }
    for (const auto& outlier : outliers_in(rows[r], x.width)) {
      for (const auto& word : panel.row(outlier).words) __builtin_prefetch(&word);
    }
  }
  for (std::int64_t s = 0; s < x.width; ++s) {
    Integers sums[kRows][kVectors];
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) spread(rows[r][s].offset, sums[r][v]);
    }
#pragma GCC unroll 2
    for (std::int64_t word = 0; word < kSpanWords; ++word) {
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
        Integers inputs;
        spread(load_as<std::int32_t>(rows[r][s].codes + 4 * word), inputs);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) add_products(sums[r][v], panel.spans[s].words[word][v], inputs);
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        if constexpr (Tiling::kSumsInHalves) join_halves(sums[r][v]);
        totals[r][v] += __builtin_convertvector(sums[r][v], Vector) * panel.spans[s].scales[v] * rows[r][s].scale;
      }
    }
  }
  for (std::int64_t r = 0; r < out.count; ++r) {
    add_outliers(outliers_in(rows[r], x.width), panel, totals[r]);
    const float* const before = addend.from(r, 0).data;
    if (out.width < kWidth) {
      const auto* const total = reinterpret_cast<const float*>(totals[r]);
      for (std::int64_t n = 0; n < out.width; ++n) out[r][n] = before != nullptr ? before[n] + total[n] : total[n];
      continue;
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto first = v * kWidth / kVectors;
      const Vector total = before != nullptr ? totals[r][v] + load_as<Vector>(before + first) : totals[r][v];
      std::memcpy(out[r] + first, &total, sizeof total);
    }
  }
}

template <class Tiling, class Factor>
TOKENGRAFT_INLINE void multiply_rounded(const Rows<const RoundedSpan>& x, const Factor& factor, const Rows<float>& out,
                                        Addend addend) {
  constexpr auto kWidth = kWidthOf<Tiling>;
  thread_local std::vector<PackedSpan<Tiling>> space(Tiling::kPackedBytes / sizeof(PackedSpan<Tiling>));
  thread_local std::vector<HalvedRow<Tiling>> halved_space(space.size() * kSpan);
  PackedSpan<Tiling>* const packed = space.data();
  HalvedRow<Tiling>* const halved = halved_space.data();
  const auto runs = (x.width + kMaxSpans - 1) / kMaxSpans;
  const auto depth = (x.width + runs - 1) / runs;
  const auto columns = std::ssize(space) / depth * kWidth;
  for (std::int64_t s = 0; s < x.width; s += depth) {
    const auto spans = std::min(depth, x.width - s);
    const auto added = s > 0 ? Addend::of(out) : addend;
    for (std::int64_t first = 0; first < out.width; first += columns) {
      const auto end = std::min(first + columns, out.width);
      const auto panel_at = [&](std::int64_t column) TOKENGRAFT_INLINE_LAMBDA {
        const auto before = (column - first) / kWidth * spans;
        return Panel<Tiling>{packed + before, halved + before * kSpan, s * kSpan};
      };
      for (auto n = first; n < end; n += kWidth) {
        pack_panel(
            factor.block(s * kSpan, std::min(spans * kSpan, factor.rows - s * kSpan), n, std::min(kWidth, end - n)),
            panel_at(n));
      }
      for (std::int64_t t = 0; t < out.count; t += Tiling::kRows) {
        const auto rows = std::min<std::int64_t>(Tiling::kRows, out.count - t);
        for (auto n = first; n < end; n += kWidth) {
          multiply_rounded_tile({x[t] + s, rows, spans, x.stride}, panel_at(n),
                                {out[t] + n, rows, std::min(kWidth, end - n), out.stride}, added.from(t, n));
        }
      }
    }
  }
}

#ifdef __x86_64__
template <class Factor>
[[gnu::target(TOKENGRAFT_VNNI), gnu::flatten]] void multiply_with_vnni(const Rows<const RoundedSpan>& x,
                                                                       const Factor& factor, const Rows<float>& out,
                                                                       Addend addend) {
  multiply_rounded<VnniTiling>(x, factor, out, addend);
}

template <class Factor>
[[gnu::target("avx2,fma"), gnu::flatten]] void multiply_with_avx2(const Rows<const RoundedSpan>& x,
                                                                  const Factor& factor, const Rows<float>& out,
                                                                  Addend addend) {
  multiply_rounded<Avx2Tiling>(x, factor, out, addend);
}
#endif

template <class... Arguments>
void multiply_fastest([[maybe_unused]] const Arguments&... arguments) {
#ifdef __x86_64__
  has_vnni() ? multiply_with_vnni(arguments...) : multiply_with_avx2(arguments...);
#endif
}

/// The highest code for a span's largest value that keeps within kRowNorm.
TOKENGRAFT_INLINE float limited_top(const float* values, float largest) {
  const float inverse = 1 / largest;
  Floats squares = {};
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < kSpan; i += kLanes) {
    const Floats shares = load(values + i) * inverse;
    squares += shares * shares;
  }
  const float norm = std::sqrt(std::max((squares[0] + squares[4]) + (squares[1] + squares[5]),
                                        (squares[2] + squares[6]) + (squares[3] + squares[7])));
  return norm * 127 > kRowNorm ? std::floor(kRowNorm / norm) : 127;
}

template <class Tiling>
TOKENGRAFT_INLINE void round_values(const float* values, RoundedSpan& span) {
  using Integers = Avx2Tiling::Integers;
  Integers sizes = {};
#pragma GCC unroll 8
  for (std::int64_t i = 0; i < kSpan; i += kLanes) sizes = larger_size(sizes, values + i);
  std::int32_t largest = 0;
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes; ++lane) largest = std::max(largest, sizes[lane]);
  const float size = std::bit_cast<float>(largest) + 1e-30F;
  span.scale = size / (Tiling::kSumsInHalves ? limited_top(values, size) : 127);
  const float inverse = 1 / span.scale;
  std::uint32_t total = 0;
  std::uint32_t high = 0;
#pragma omp simd reduction(+ : total, high)
  for (std::int64_t i = 0; i < kSpan; ++i) {
    const auto code =
        std::bit_cast<std::uint32_t>(values[i] * inverse + kRounder) - std::bit_cast<std::uint32_t>(kRounder);
    span.codes[i] = static_cast<std::int8_t>(code);
    total += code;
    high += (i & 2) != 0 ? code : 0;
  }
  span.offset = static_cast<std::int32_t>(Tiling::kSumsInHalves
                                              ? ((total - high) * -Tiling::kBias & 0xffff) | high * -Tiling::kBias << 16
                                              : total * -Tiling::kBias);
}

TOKENGRAFT_INLINE float mean_size(const float* values, std::int64_t width) {
  constexpr std::int64_t kSums = 4;
  const auto sizes = [](const Floats& lanes) TOKENGRAFT_INLINE_LAMBDA {
    return reinterpret_cast<Floats>(reinterpret_cast<Words>(lanes) & 0x7fffffff);
  };
  Floats sums[kSums] = {};
  std::int64_t i = 0;
  for (; i + kSums * kLanes <= width; i += kSums * kLanes) {
#pragma GCC unroll 4
    for (int k = 0; k < kSums; ++k) sums[k] += sizes(load(values + i + k * kLanes));
  }
  for (; i < width; i += kLanes) sums[0] += sizes(load_tail(values + i, std::min(kLanes, width - i)));
  return sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(width);
}

/// Copies a span to `rest`, with zeros for the values over `limit`. Returns a bit for each of those.
TOKENGRAFT_INLINE std::uint64_t take_outliers(const float* values, float limit, float* rest) {
  std::uint64_t all = 0;
#pragma GCC unroll 2
  for (int half = 0; half < kSpan; half += 32) {
    std::uint32_t taken = 0;
#pragma omp simd reduction(| : taken)
    for (int i = 0; i < 32; ++i) {
      const float value = values[half + i];
      const bool is_outlier = std::abs(value) > limit;
      rest[half + i] = is_outlier ? 0 : value;
      taken |= static_cast<std::uint32_t>(is_outlier) << i;
    }
    all |= std::uint64_t{taken} << half;
  }
  return all;
}

template <class Tiling>
TOKENGRAFT_INLINE void round_spans(const float* values, std::int64_t width, int ratio, RoundedSpan* spans,
                                   Outlier* outliers) {
  // If a value is not finite, neither is the limit, and nothing is over it.
  const float limit = mean_size(values, width) * static_cast<float>(ratio) + 1e-30F;
  alignas(64) float padded[kSpan] = {};
  alignas(64) float rest[kSpan];
  for (std::int64_t i = 0; i < width; i += kSpan) {
    const bool is_whole = i + kSpan <= width;
    if (!is_whole) std::copy(values + i, values + width, padded);
    auto taken = take_outliers(is_whole ? values + i : padded, limit, rest);
    auto& span = spans[i / kSpan];
    round_values<Tiling>(rest, span);
    span.outliers = outliers;
    for (; taken != 0; taken &= taken - 1) {
      const auto place = i + std::countr_zero(taken);
      *outliers++ = {static_cast<std::uint32_t>(place), values[place]};
    }
    span.outliers_end = outliers;
  }
}

}  // namespace

bool has_vnni() {
#ifdef __x86_64__
  return instruction_set() == InstructionSet::avx512 && __builtin_cpu_supports("avx512vnni") != 0;
#else
  return false;
#endif
}

void round_row(const float* values, std::int64_t width, int ratio, RoundedSpan* spans, Outlier* outliers) {
#ifdef __x86_64__
  if (has_vnni())
    return run_with_avx512(
        [&]() TOKENGRAFT_INLINE_LAMBDA { round_spans<VnniTiling>(values, width, ratio, spans, outliers); });
#endif
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA { round_spans<Avx2Tiling>(values, width, ratio, spans, outliers); });
}

void int8_product(const Rows<const RoundedSpan>& x, const Matrix& factor, const Rows<float>& out, Addend addend) {
  multiply_fastest(x, factor, out, addend);
}

void int8_product(const Rows<const RoundedSpan>& x, const BlockFactor& factor, const Rows<float>& out, Addend addend) {
  multiply_fastest(x, factor, out, addend);
}

}  // namespace tokengraft::kernels
