#include "ops/cpu/panel_product.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/lanes.h"
#include "ops/cpu/panel_packing.h"

namespace tokengraft::kernels {
namespace {

constexpr std::int64_t kTileRows = 6;
/// A tile's rows of x stay in the first cache, and the packed panels in the second.
constexpr std::int64_t kMaxDepth = 576;

/// A tile's 6 x 16 sums fill twelve of AVX2's sixteen registers.
struct Narrow {
  using Vector = Floats;
  static constexpr std::int64_t kPanelColumns = 16;
  static constexpr std::int64_t kPackedFloats = 56 << 10;
};

/// A tile's 6 x 64 sums fill 24 of AVX-512's 32 registers. Such CPUs have a second cache of 1 MiB or more.
struct Wide {
  using Vector = WideFloats;
  static constexpr std::int64_t kPanelColumns = 64;
  static constexpr std::int64_t kPackedFloats = 112 << 10;
};

struct alignas(64) Strip {
  float columns[kStripColumns];
};

float* packing_space() {
  thread_local std::vector<Strip> strips(Wide::kPackedFloats / kStripColumns);
  return reinterpret_cast<float*>(strips.data());
}

/// Up to `Height` rows of x times the first `Strips` strips of one panel.
template <class Tiling, int Height, int Strips>
TOKENGRAFT_INLINE void multiply_tile(const Matrix& x, const float* panel, const Rows<float>& out, Addend addend) {
  using Vector = typename Tiling::Vector;
  constexpr std::int64_t kFloats = kLanesOf<Vector>;
  constexpr std::int64_t kVectors = Strips * kStripColumns / kFloats;
  const float* rows[Height];
  Vector sums[Height][kVectors];
#pragma GCC unroll 6
  for (int r = 0; r < Height; ++r) {
    const auto row = std::min<std::int64_t>(r, x.rows - 1);
    rows[r] = static_cast<const float*>(x.data) + row * x.row_stride;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Vector{};
      __builtin_prefetch(out[row] + v * kFloats, 1);
    }
  }
  const auto step = x.column_stride;
  const float* const end = panel + x.columns * Tiling::kPanelColumns;
#pragma GCC unroll 2
  for (std::int64_t k = 0; panel != end; k += step, panel += Tiling::kPanelColumns) {
    Vector factors[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) std::memcpy(&factors[v], panel + v * kFloats, sizeof(Vector));
#pragma GCC unroll 6
    for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += rows[r][k] * factors[v];
    }
  }
  const bool whole = out.width == kVectors * kFloats;
  float edge[Height * kVectors * kFloats];
  const Rows<float> to = whole ? out : Rows<float>{edge, Height, kVectors * kFloats, kVectors * kFloats};
#pragma GCC unroll 6
  for (int r = 0; r < Height; ++r) {
    if (r >= out.count) break;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vector total = sums[r][v];
      if (whole && addend.data != nullptr) total += load<Vector>(addend.data + r * addend.stride + v * kFloats);
      store(to[r] + v * kFloats, total);
    }
  }
  if (whole) return;
  for (std::int64_t r = 0; r < out.count; ++r) {
    const float* const before = addend.from(r, 0).data;
#pragma omp simd
    for (std::int64_t n = 0; n < out.width; ++n) out[r][n] = before != nullptr ? before[n] + to[r][n] : to[r][n];
  }
}

/// Picks the smallest tile that covers `out`.
template <class Tiling, int Strips = Tiling::kPanelColumns / kStripColumns>
TOKENGRAFT_INLINE void multiply_panel(const Matrix& x, const float* panel, const Rows<float>& out, Addend addend) {
  if constexpr (Strips > 1) {
    if (out.width <= (Strips - 1) * kStripColumns) return multiply_panel<Tiling, Strips - 1>(x, panel, out, addend);
  }
  if (out.count <= 4) return multiply_tile<Tiling, 4, Strips>(x, panel, out, addend);
  multiply_tile<Tiling, kTileRows, Strips>(x, panel, out, addend);
}

/// All rows of x times a factor that fits the cache.
template <class Tiling, class Factor>
TOKENGRAFT_INLINE void multiply_block(const Matrix& x, const Factor& factor, const Rows<float>& out, Addend addend) {
  constexpr auto kWidth = Tiling::kPanelColumns;
  float* const panels = packing_space();
  fill_panels<kWidth, typename Tiling::Vector>(factor, panels);
  for (std::int64_t t = 0; t < x.rows; t += kTileRows) {
    const auto rows = std::min(kTileRows, x.rows - t);
    for (std::int64_t n = 0; n < out.width; n += kWidth) {
      multiply_panel<Tiling>(x.block(t, rows, 0, x.columns), panels + n * x.columns,
                             {out[t] + n, rows, std::min(kWidth, out.width - n), out.stride}, addend.from(t, n));
    }
  }
}

template <class Tiling, class Factor>
TOKENGRAFT_INLINE void multiply(const Matrix& x, const Factor& factor, const Rows<float>& out, Addend addend) {
  const auto runs = (x.columns + kMaxDepth - 1) / kMaxDepth;
  const auto depth = ((x.columns + runs - 1) / runs + kLanes - 1) / kLanes * kLanes;
  const auto columns = Tiling::kPackedFloats / depth / Tiling::kPanelColumns * Tiling::kPanelColumns;
  for (std::int64_t k = 0; k < x.columns; k += depth) {
    for (std::int64_t n = 0; n < out.width; n += columns) {
      const auto part = factor.block(k, std::min(depth, x.columns - k), n, std::min(columns, factor.columns - n));
      multiply_block<Tiling>(x.block(0, x.rows, k, part.rows), part,
                             {out.data + n, out.count, std::min(columns, out.width - n), out.stride},
                             (k > 0 ? Addend::of(out) : addend).from(0, n));
    }
  }
}

template <class Factor>
void multiply_widest(const Matrix& x, const Factor& factor, const Rows<float>& out, Addend addend) {
  run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    multiply<std::conditional_t<std::is_same_v<Vector, WideFloats>, Wide, Narrow>>(x, factor, out, addend);
  });
}

}  // namespace

bool suits_panels() { return instruction_set() != InstructionSet::generic; }

void panel_product(const Matrix& x, const Matrix& factor, const Rows<float>& out, Addend addend) {
  multiply_widest(x, factor, out, addend);
}

void panel_product(const Matrix& x, const BlockFactor& factor, const Rows<float>& out, Addend addend) {
  multiply_widest(x, factor, out, addend);
}

}  // namespace tokengraft::kernels
