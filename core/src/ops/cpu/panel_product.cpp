#include "ops/cpu/panel_product.h"

#include <algorithm>
#include <vector>

#include "ops/cpu/lanes.h"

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

/// Three perfect shuffles of the rows transpose an 8 x 8 block.
TOKENGRAFT_INLINE void transpose(Floats (&rows)[kLanes]) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    Floats mixed[kLanes];
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < 4; ++i) {
      mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

/// Copies the factor into panels [depth, Width], one after another, with zeros up to the end of its last strip.
template <std::int64_t Width, class Element>
TOKENGRAFT_INLINE void pack(const Matrix factor, float* panels) {
  const auto* from = static_cast<const Element*>(factor.data);
  const auto place = [&](std::int64_t k, std::int64_t n) TOKENGRAFT_INLINE_LAMBDA {
    return panels + (n / Width * factor.rows + k) * Width + n % Width;
  };
  const auto whole_columns = factor.columns / kLanes * kLanes;
  auto whole_rows = factor.rows;
  if (factor.column_stride == 1) {
    for (std::int64_t k = 0; k < factor.rows; ++k) {
      for (std::int64_t n = 0; n < whole_columns; n += kLanes) {
        __builtin_prefetch(from + (k + 8) * factor.row_stride + n);
        store(place(k, n), load(from + k * factor.row_stride + n));
      }
    }
  } else {
    whole_rows = factor.rows / kLanes * kLanes;
    for (std::int64_t n = 0; n < whole_columns; n += kLanes) {
      for (std::int64_t k = 0; k < whole_rows; k += kLanes) {
        Floats block[kLanes];
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          const Element* source = from + (n + i) * factor.column_stride + k;
          __builtin_prefetch(source + kLanes * factor.column_stride);
          block[i] = load(source);
        }
        transpose(block);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) store(place(k, n) + i * Width, block[i]);
      }
    }
  }
  const auto padded = (factor.columns + kStripColumns - 1) / kStripColumns * kStripColumns;
  for (auto k = whole_columns < padded ? 0 : whole_rows; k < factor.rows; ++k) {
    for (auto n = k < whole_rows ? whole_columns : 0; n < padded; ++n) {
      *place(k, n) = n < factor.columns ? load_tail(from + k * factor.row_stride + n * factor.column_stride, 1)[0] : 0;
    }
  }
}

/// The same for quantised weights, 8 outputs by 8 inputs at a time.
template <std::int64_t Width, int Bits>
TOKENGRAFT_INLINE void unpack(const BlockFactor factor, float* panels) {
  using Integers = std::int32_t __attribute__((vector_size(32)));
  const bool down = factor.transposed;
  const auto padded = (factor.columns + kStripColumns - 1) / kStripColumns * kStripColumns;
  for (std::int64_t o = 0; o < (down ? padded : factor.rows); o += kLanes) {
    const auto output = o + (down ? factor.first_column : factor.first_row);
    for (std::int64_t i = 0; i < (down ? factor.rows : padded); i += kLanes) {
      const auto input = i + (down ? factor.first_row : factor.first_column);
      const auto* const words = factor.matrix.word(output, input);
      __builtin_prefetch(factor.matrix.word(output + kPanelOutputs, input + o % kPanelOutputs / 2));
      const Floats scale = load(factor.matrix.scale(output, input));
      Floats tile[kLanes];
#pragma GCC unroll 8
      for (int r = 0; r < kLanes; ++r) {
        Words word;
        std::memcpy(&word, words + r * Bits / 32 * kPanelOutputs, sizeof word);
        const auto code = reinterpret_cast<Integers>((word >> (r * Bits % 32)) & ((1U << Bits) - 1));
        tile[r] = __builtin_convertvector(code - (1 << (Bits - 1)), Floats) * scale;
      }
      if (!down) transpose(tile);
      const auto k = down ? i : o;
      const auto n = down ? o : i;
#pragma GCC unroll 8
      for (int r = 0; r < kLanes; ++r) {
        if (k + r < factor.rows) store(panels + (n / Width * factor.rows + k + r) * Width + n % Width, tile[r]);
      }
    }
  }
}

template <std::int64_t Width>
TOKENGRAFT_INLINE void fill_panels(const Matrix& factor, float* panels) {
  factor.bf16 ? pack<Width, std::uint16_t>(factor, panels) : pack<Width, float>(factor, panels);
}

template <std::int64_t Width>
TOKENGRAFT_INLINE void fill_panels(const BlockFactor& factor, float* panels) {
  factor.matrix.bits == 8 ? unpack<Width, 8>(factor, panels) : unpack<Width, 4>(factor, panels);
}

/// Up to `Height` rows of x times the first `Strips` strips of one panel.
template <class Tiling, int Height, int Strips>
TOKENGRAFT_INLINE void multiply_tile(const Matrix& x, const float* panel, const Rows<float>& out, Addend addend) {
  using Vector = typename Tiling::Vector;
  constexpr std::int64_t kFloats = sizeof(Vector) / sizeof(float);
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
  const bool whole = out.count == Height && out.width == kVectors * kFloats;
  float edge[Height * kVectors * kFloats];
  const Rows<float> to = whole ? out : Rows<float>{edge, Height, kVectors * kFloats, kVectors * kFloats};
#pragma GCC unroll 6
  for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Vector total = sums[r][v];
      if (whole && addend.data != nullptr) {
        Vector before;
        std::memcpy(&before, addend.data + r * addend.stride + v * kFloats, sizeof before);
        total += before;
      }
      std::memcpy(to[r] + v * kFloats, &total, sizeof total);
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
  fill_panels<kWidth>(factor, panels);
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
      const auto part = factor.block(k, std::min(depth, x.columns - k), n, std::min(columns, out.width - n));
      multiply_block<Tiling>(x.block(0, x.rows, k, part.rows), part,
                             {out.data + n, out.count, part.columns, out.stride},
                             (k > 0 ? Addend::of(out) : addend).from(0, n));
    }
  }
}

template <class Factor>
void multiply_widest(const Matrix& x, const Factor& factor, const Rows<float>& out, Addend addend) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::avx512) {
    return run_with_avx512([&]() TOKENGRAFT_INLINE_LAMBDA { multiply<Wide>(x, factor, out, addend); });
  }
#endif
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA { multiply<Narrow>(x, factor, out, addend); });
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
