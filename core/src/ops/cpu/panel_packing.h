#pragma once

#include <algorithm>
#include <utility>

#include "ops/cpu/block_lanes.h"
#include "ops/cpu/lanes.h"
#include "ops/cpu/panel_product.h"

// `fill_panels` widens the right side of a product to f32, in the order in which a tile reads it.
namespace tokengraft::kernels {

template <int First, class Vector, std::size_t... Lane>
TOKENGRAFT_INLINE Vector interleaved(const Vector& a, const Vector& b, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...);
}

/// Three perfect shuffles of the rows transpose an 8 x 8 block, and four one of 16 x 16.
template <class Vector>
TOKENGRAFT_INLINE void transpose(Vector (&rows)[kLanesOf<Vector>]) {
  constexpr int kCount = kLanesOf<Vector>;
  constexpr auto kAll = std::make_index_sequence<kCount>();
#pragma GCC unroll 4
  for (int done = 1; done < kCount; done *= 2) {
    Vector mixed[kCount];
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < kCount / 2; ++i) {
      mixed[2 * i] = interleaved<0>(rows[i], rows[i + kCount / 2], kAll);
      mixed[2 * i + 1] = interleaved<kCount / 2>(rows[i], rows[i + kCount / 2], kAll);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = mixed[i];
  }
}

/// Turns a vector's bytes of each of a vector's number of columns, and puts them in rows that are `Width` apart. Pairs
/// of bf16 turn as one word. Past `columns`, the last one repeats.
template <std::int64_t Width, class Vector, class Element>
TOKENGRAFT_INLINE void pack_turned(const Element* from, std::int64_t stride, std::int64_t columns, float* to) {
  constexpr auto kCount = kLanesOf<Vector>;
  Vector block[kCount];
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kCount; ++i) {
    __builtin_prefetch(from + kCount * stride);
    block[i] = lanes_at<Vector>(from);
    if (i + 1 < columns) from += stride;
  }
  transpose(block);
#pragma GCC unroll 16
  for (std::int64_t i = 0; i < kCount; ++i) {
    if constexpr (sizeof(Element) == sizeof(float)) {
      store(to + i * Width, block[i]);
    } else {
      const auto pairs = reinterpret_cast<typename LanesOf<Vector>::Unsigned>(block[i]);
      store(to + 2 * i * Width, pairs << 16);
      store(to + (2 * i + 1) * Width, pairs & 0xffff0000U);
    }
  }
}

/// Copies the factor into panels [depth, Width], one after another, and pads its last strip.
template <std::int64_t Width, class Vector, class Element>
TOKENGRAFT_INLINE void pack(const Matrix factor, float* panels) {
  constexpr auto kCount = kLanesOf<Vector>;
  constexpr std::int64_t kDepth = sizeof(Vector) / sizeof(Element);
  const auto* from = static_cast<const Element*>(factor.data);
  const auto place = [&](std::int64_t k, std::int64_t n) TOKENGRAFT_INLINE_LAMBDA {
    return panels + (n / Width * factor.rows + k) * Width + n % Width;
  };
  const auto padded = (factor.columns + kStripColumns - 1) / kStripColumns * kStripColumns;
  if (factor.column_stride == 1) {
    for (std::int64_t k = 0; k < factor.rows; ++k, from += factor.row_stride) {
      if (padded > factor.columns) store(place(k, padded - kCount), Vector{});
      for_each_vector<Vector>(factor.columns, [&](std::int64_t n, std::int64_t count) TOKENGRAFT_INLINE_LAMBDA {
        __builtin_prefetch(from + 8 * factor.row_stride + n);
        store(place(k, n), load_tail<Vector>(from + n, count));
      });
    }
    return;
  }
  for (std::int64_t n = 0; n < padded; n += kCount) {
    const auto first = std::min(n, factor.columns - 1);
    const Element* source = from + first * factor.column_stride;
    const auto stride = factor.column_stride;
    if (factor.rows >= kDepth) {
      // The last block overlaps the one before it.
      for (std::int64_t next = 0; next < factor.rows; next += kDepth) {
        const auto k = std::min(next, factor.rows - kDepth);
        pack_turned<Width, Vector>(source + k, stride, factor.columns - first, place(k, n));
      }
      continue;
    }
    for (std::int64_t i = 0; i < kCount; ++i, source += first + i < factor.columns ? stride : 0) {
      for (std::int64_t k = 0; k < factor.rows; ++k) place(k, n)[i] = load_tail(source + k, 1)[0];
    }
  }
}

/// The same for quantised weights, 8 outputs by 8 inputs at a time.
template <std::int64_t Width, int Bits>
TOKENGRAFT_INLINE void unpack(const BlockFactor factor, float* panels) {
  constexpr int kWidth = code_width(Bits);
  const auto& matrix = factor.matrix;
  const int bias = matrix.bias();
  const bool down = factor.transposed;
  const auto padded = (factor.columns + kStripColumns - 1) / kStripColumns * kStripColumns;
  for (std::int64_t o = 0; o < (down ? padded : factor.rows); o += kLanes) {
    const auto output = o + (down ? factor.first_column : factor.first_row);
    for (std::int64_t i = 0; i < (down ? factor.rows : padded); i += kLanes) {
      const auto input = i + (down ? factor.first_row : factor.first_column);
      const auto* const words = matrix.word(output, input / 16 * 16);
      __builtin_prefetch(matrix.word(output + kPanelOutputs, input + o % kPanelOutputs / 2));
      const auto group = matrix.group(output, input);
      const Floats scale = scales_at<NarrowLanes>(matrix, group);
      const Floats offset = matrix.offsets != nullptr ? load(matrix.offsets + group) : Floats{};
      const auto first_word = input % 16 * kWidth / 32;
      const Words low = code_word<NarrowLanes, Bits>(words, first_word);
      const Words high = Bits == 4 ? low : code_word<NarrowLanes, Bits>(words, first_word + 1);
      Floats tile[kLanes];
      for (int r = 0; r < kLanes; ++r) {
        const Words code = ((r < 4 ? low : high) >> (r * kWidth % 32)) & ((1U << kWidth) - 1);
        tile[r] = __builtin_convertvector(reinterpret_cast<NarrowLanes::Signed>(code) - bias, Floats) * scale + offset;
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

template <std::int64_t Width, class Vector>
TOKENGRAFT_INLINE void fill_panels(const Matrix& factor, float* panels) {
  factor.bf16 ? pack<Width, Vector, std::uint16_t>(factor, panels) : pack<Width, Vector, float>(factor, panels);
}

template <std::int64_t Width, class Vector>
TOKENGRAFT_INLINE void fill_panels(const BlockFactor& factor, float* panels) {
  if (factor.matrix.bits == 4) unpack<Width, 4>(factor, panels);
  if (factor.matrix.bits == 6) unpack<Width, 6>(factor, panels);
  if (factor.matrix.bits == 8) unpack<Width, 8>(factor, panels);
}

}  // namespace tokengraft::kernels
