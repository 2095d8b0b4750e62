#pragma once

#include "ops/cpu/block_lanes.h"
#include "ops/cpu/lanes.h"
#include "ops/cpu/panel_product.h"

// `fill_panels` widens the right side of a product to f32, in the order in which a tile reads it.
namespace tokengraft::kernels {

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

template <std::int64_t Width>
TOKENGRAFT_INLINE void fill_panels(const Matrix& factor, float* panels) {
  factor.bf16 ? pack<Width, std::uint16_t>(factor, panels) : pack<Width, float>(factor, panels);
}

template <std::int64_t Width>
TOKENGRAFT_INLINE void fill_panels(const BlockFactor& factor, float* panels) {
  if (factor.matrix.bits == 4) unpack<Width, 4>(factor, panels);
  if (factor.matrix.bits == 6) unpack<Width, 6>(factor, panels);
  if (factor.matrix.bits == 8) unpack<Width, 8>(factor, panels);
}

}  // namespace tokengraft::kernels
