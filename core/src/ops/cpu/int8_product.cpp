#include "ops/cpu/int8_product.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "ops/cpu/int8_tilings.h"
#include "ops/cpu/panel_packing.h"

namespace tokengraft::kernels {
namespace {

constexpr std::int64_t kSpanWords = kSpan / 4;
/// A tile's rows of x stay in the first cache, and a block of packed panels in the second.
constexpr std::int64_t kMaxSpans = 1536 / kSpan;
constexpr std::int64_t kBlockPanels = 4;
constexpr int kRoundedRows = 6;
constexpr int kPanelVectors = 2;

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
constexpr std::int64_t kWidthOf = kPanelVectors * kLanesOf<typename Tiling::Vector>;

/// One span of one panel. A word holds a column's codes for four rows, lowest first.
template <class Tiling>
struct alignas(64) PackedSpan {
  typename Tiling::Integers words[kSpanWords][kPanelVectors];
  typename Tiling::Vector scales[kPanelVectors];
};

/// One row of a block in bf16, for the outliers. A word's halves hold columns that lie a vector apart, lowest first.
template <class Tiling>
struct alignas(64) HalvedRow {
  typename Tiling::Integers words[kBlockPanels];
};

constexpr std::int32_t kUpperHalf = -0x10000;

/// Some spans of a few panels, from the factor's row `first_row` on.
template <class Tiling>
struct PackedBlock {
  PackedSpan<Tiling>* spans;  ///< [panels][depth]
  HalvedRow<Tiling>* rows;
  std::int64_t depth;
  std::int64_t first_row;

  [[nodiscard]] const HalvedRow<Tiling>& row(const Outlier& outlier) const { return rows[outlier.place - first_row]; }
};

/// Asks for the next block's weights a few lines at a time, so that they come from memory while this one is multiplied.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const BlockFactor& /*block*/, std::int64_t /*steps*/) {}  // Its unpacking is slower than memory.
  Lookahead(const Matrix& block, std::int64_t steps) : row_(static_cast<const char*>(block.data)) {
    const auto stored = block.column_stride == 1 ? block : block.transposed();
    const std::int64_t size = block.bf16 ? 2 : 4;
    rows_ = stored.rows;
    width_ = stored.columns * size;
    stride_ = stored.row_stride * size;
    pace_ = std::min(rows_ * width_ / kPair / steps + 1, kFastestPace);
  }

  TOKENGRAFT_INLINE void step() {
    for (auto left = pace_; left > 0 && rows_ > 0; --left) {
      __builtin_prefetch(row_ + place_, 0, 2);
      __builtin_prefetch(row_ + place_ + kPair / 2, 0, 2);
      if ((place_ += kPair) < width_) continue;
      place_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  static constexpr std::int64_t kPair = 128;
  static constexpr std::int64_t kFastestPace = 3;

  std::int64_t pace_ = 0;  ///< Pairs of lines in a step.
  const char* row_ = nullptr;
  std::int64_t rows_ = 0;
  std::int64_t width_ = 0;
  std::int64_t stride_ = 0;
  std::int64_t place_ = 0;
};

/// Sizes compare as their bits do, and NaN is then the largest.
template <class Integers>
TOKENGRAFT_INLINE Integers larger_size(const Integers& so_far, const float* values) {
  const auto size = lanes_at<Integers>(values) & 0x7fffffff;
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
  for (int v = 0; v < kPanelVectors; ++v, floats += kWidth / kPanelVectors) {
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
        const Vector shifted =
            lanes_at<Vector>(floats + (4 * word + k) * kWidth) * inverse + (kRounder + Tiling::kBias);
        codes |= (reinterpret_cast<Integers>(shifted) & 255) << 8 * k;
      }
      span.words[word][v] = codes;
    }
  }
}

template <class Tiling>
TOKENGRAFT_INLINE void halve_span(const float* floats, HalvedRow<Tiling>* rows, std::int64_t panel) {
  using Integers = typename Tiling::Integers;
  constexpr auto kWidth = kWidthOf<Tiling>;
#pragma GCC unroll 4
  for (std::int64_t k = 0; k < kSpan; ++k, floats += kWidth) {
    const Integers low = lanes_at<Integers>(floats) + 0x8000;
    const Integers high = lanes_at<Integers>(floats + kWidth / 2) + 0x8000;
    rows[k].words[panel] = (low >> 16 & 0xffff) | (high & kUpperHalf);
  }
}

template <class Tiling, class Factor>
TOKENGRAFT_INLINE void pack_block(const Factor& factor, const PackedBlock<Tiling>& block) {
  constexpr auto kWidth = kWidthOf<Tiling>;
  alignas(64) float floats[kSpan * kWidth];
  for (std::int64_t s = 0; s < block.depth; ++s) {
    const auto rows = std::min(kSpan, factor.rows - s * kSpan);
    for (std::int64_t panel = 0; panel * kWidth < factor.columns; ++panel) {
      const auto columns = std::min(kWidth, factor.columns - panel * kWidth);
      if (rows < kSpan || columns < kWidth) std::fill_n(floats, kSpan * kWidth, 0.0F);
      fill_panels<kWidth, typename Tiling::Vector>(factor.block(s * kSpan, rows, panel * kWidth, columns), floats);
      round_span(floats, block.spans[panel * block.depth + s]);
      halve_span(floats, block.rows + s * kSpan, panel);
    }
  }
}

/// `depth` spans of a tile's rows of x, times one panel. The rows of `out` are a block's width apart.
template <class Tiling>
TOKENGRAFT_INLINE void multiply_rounded_tile(const RoundedSpan* const (&rows)[kRoundedRows],
                                             const PackedSpan<Tiling>* panel, std::int64_t depth, Lookahead& ahead,
                                             typename Tiling::Vector* out) {
  using Vector = typename Tiling::Vector;
  using Integers = typename Tiling::Integers;
  Vector totals[kRoundedRows][kPanelVectors] = {};
  for (std::int64_t s = 0; s < depth; ++s) {
    ahead.step();
    Integers sums[kRoundedRows][kPanelVectors];
#pragma GCC unroll 6
    for (int r = 0; r < kRoundedRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < kPanelVectors; ++v) spread(rows[r][s].offset, sums[r][v]);
    }
#pragma GCC unroll 4
    for (std::int64_t word = 0; word < kSpanWords; ++word) {
#pragma GCC unroll 6
      for (int r = 0; r < kRoundedRows; ++r) {
        Integers inputs;
        spread(lanes_at<std::int32_t>(rows[r][s].codes + 4 * word), inputs);
#pragma GCC unroll 2
        for (int v = 0; v < kPanelVectors; ++v) add_products(sums[r][v], panel[s].words[word][v], inputs);
      }
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRoundedRows; ++r) {
#pragma GCC unroll 2
      for (int v = 0; v < kPanelVectors; ++v) {
        if constexpr (Tiling::kSumsInHalves) join_halves(sums[r][v]);
        totals[r][v] += __builtin_convertvector(sums[r][v], Vector) * panel[s].scales[v] * rows[r][s].scale;
      }
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRoundedRows; ++r) {
#pragma GCC unroll 2
    for (int v = 0; v < kPanelVectors; ++v) out[r * kBlockPanels * kPanelVectors + v] = totals[r][v];
  }
}

#ifdef __x86_64__
/// A tile needs every register, so it is a function of its own.
template <class... Arguments>
[[gnu::target(TOKENGRAFT_VNNI), gnu::flatten, gnu::noinline]] void run_tile(VnniTiling /*tiling*/,
                                                                            Arguments&&... arguments) {
  multiply_rounded_tile<VnniTiling>(arguments...);
}

template <class... Arguments>
[[gnu::target("avx2,fma"), gnu::flatten, gnu::noinline]] void run_tile(Avx2Tiling /*tiling*/,
                                                                       Arguments&&... arguments) {
  multiply_rounded_tile<Avx2Tiling>(arguments...);
}
#endif

TOKENGRAFT_INLINE std::span<const Outlier> outliers_in(const RoundedSpan* spans, std::int64_t count) {
  return {spans[0].outliers, spans[count - 1].outliers_end};
}

/// out = totals + the products of a row's outliers + any addend, for `width` columns.
template <class Tiling>
TOKENGRAFT_INLINE void finish_row(const typename Tiling::Vector* totals, std::span<const Outlier> outliers,
                                  const PackedBlock<Tiling>& block, const float* addend, std::int64_t width,
                                  float* out) {
  using Vector = typename Tiling::Vector;
  Vector sums[kBlockPanels * kPanelVectors] = {};
  for (const auto& outlier : outliers) {
    const auto& row = block.row(outlier);
#pragma GCC unroll 4
    for (std::int64_t p = 0; p < kBlockPanels; ++p) {
      sums[2 * p] += reinterpret_cast<Vector>(row.words[p] << 16) * outlier.value;
      sums[2 * p + 1] += reinterpret_cast<Vector>(row.words[p] & kUpperHalf) * outlier.value;
    }
  }
  Vector last = {};
#pragma GCC unroll 8
  for (int v = 0; v < kBlockPanels * kPanelVectors; ++v) {
    const auto first = v * kLanesOf<Vector>;
    if (first >= width) break;
    last = totals[v] + sums[v];
    if (first + kLanesOf<Vector> > width) break;
    store(out + first, addend != nullptr ? last + load<Vector>(addend + first) : last);
  }
  if (const auto count = width % kLanesOf<Vector>; count > 0) {
    if (addend != nullptr) last += load_tail<Vector>(addend + width - count, count);
    store(out + width - count, last, count);
  }
}

template <class Tiling>
TOKENGRAFT_INLINE void multiply_rounded_block(const Rows<const RoundedSpan> x, const PackedBlock<Tiling> block,
                                              const Rows<float> out, Addend addend, Lookahead ahead) {
  constexpr auto kWidth = kWidthOf<Tiling>;
  alignas(64) typename Tiling::Vector totals[kRoundedRows][kBlockPanels * kPanelVectors];
  for (std::int64_t t = 0; t < out.count; t += kRoundedRows) {
    const auto height = std::min<std::int64_t>(kRoundedRows, out.count - t);
    const RoundedSpan* rows[kRoundedRows];
#pragma GCC unroll 6
    for (int r = 0; r < kRoundedRows; ++r) rows[r] = x[t + std::min<std::int64_t>(r, height - 1)];
    for (std::int64_t panel = 0; panel * kWidth < out.width; ++panel) {
      for (std::int64_t r = 0; r < height; ++r) {
        for (std::int64_t n = 0; n < kWidth; n += kStripColumns) __builtin_prefetch(out[t + r] + panel * kWidth + n, 1);
      }
      run_tile(Tiling(), rows, block.spans + panel * block.depth, block.depth, ahead,
               totals[0] + panel * kPanelVectors);
    }
    for (std::int64_t r = 0; r < height; ++r)
      finish_row(totals[r], outliers_in(x[t + r], block.depth), block, addend.from(t + r, 0).data, out.width,
                 out[t + r]);
  }
}

template <class Tiling, class Factor>
TOKENGRAFT_INLINE void multiply_rounded(const Rows<const RoundedSpan>& x, const Factor& factor, const Rows<float>& out,
                                        Addend addend) {
  constexpr auto kColumns = kBlockPanels * kWidthOf<Tiling>;
  thread_local std::vector<PackedSpan<Tiling>> packed(kBlockPanels * kMaxSpans);
  thread_local std::vector<HalvedRow<Tiling>> halved(kMaxSpans * kSpan);
  const auto runs = (x.width + kMaxSpans - 1) / kMaxSpans;
  const auto depth = (x.width + runs - 1) / runs;
  const auto steps = (out.count / kRoundedRows + 1) * kBlockPanels * depth;
  const auto part_at = [&](std::int64_t s, std::int64_t n) TOKENGRAFT_INLINE_LAMBDA {
    return factor.block(s * kSpan, std::min(depth * kSpan, factor.rows - s * kSpan), n,
                        std::min(kColumns, out.width - n));
  };
  for (std::int64_t s = 0; s < x.width; s += depth) {
    const PackedBlock<Tiling> block{packed.data(), halved.data(), std::min(depth, x.width - s), s * kSpan};
    for (std::int64_t n = 0; n < out.width; n += kColumns) {
      const auto part = part_at(s, n);
      pack_block(part, block);
      const auto ahead = n + kColumns < out.width ? Lookahead(part_at(s, n + kColumns), steps)
                         : s + depth < x.width    ? Lookahead(part_at(s + depth, 0), steps)
                                                  : Lookahead();
      multiply_rounded_block({x.data + s, x.count, block.depth, x.stride}, block,
                             {out.data + n, out.count, part.columns, out.stride},
                             (s > 0 ? Addend::of(out) : addend).from(0, n), ahead);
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

}  // namespace

bool has_vnni() {
#ifdef __x86_64__
  return instruction_set() == InstructionSet::avx512 && __builtin_cpu_supports("avx512vnni") != 0;
#else
  return false;
#endif
}

void int8_product(const Rows<const RoundedSpan>& x, const Matrix& factor, const Rows<float>& out, Addend addend) {
  multiply_fastest(x, factor, out, addend);
}

void int8_product(const Rows<const RoundedSpan>& x, const BlockFactor& factor, const Rows<float>& out, Addend addend) {
  multiply_fastest(x, factor, out, addend);
}

}  // namespace tokengraft::kernels
