#pragma once

#include <cstdint>

#include "ops/cpu/cpu_kernels.h"

// A matrix product for many tokens that widens the weights while it packs them, which any BLAS must do anyway.
namespace tokengraft::kernels {

/// A product wastes nothing on columns that come in multiples of this.
inline constexpr std::int64_t kStripColumns = 16;

/// True for a CPU with AVX2 or AVX-512. Elsewhere the BLAS has instructions that this product lacks.
bool suits_panels();

/// A view of f32 or bf16 elements.
struct Matrix {
  const void* data;
  bool bf16;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;

  template <class Float>
  static Matrix of(const Rows<Float>& x) {
    return {x.data, false, x.count, x.width, x.stride, 1};
  }

  [[nodiscard]] Matrix transposed() const { return {data, bf16, columns, rows, column_stride, row_stride}; }

  [[nodiscard]] Matrix block(std::int64_t row, std::int64_t height, std::int64_t column, std::int64_t width) const {
    const auto skipped = (row * row_stride + column * column_stride) * (bf16 ? 2 : 4);
    return {static_cast<const char*>(data) + skipped, bf16, height, width, row_stride, column_stride};
  }
};

/// A matrix to add to a product, if it has data. With a stride of 0 it is a bias.
struct Addend {
  const float* data = nullptr;
  std::int64_t stride = 0;

  static Addend of(const Rows<float>& x) { return {x.data, x.stride}; }

  [[nodiscard]] Addend from(std::int64_t row, std::int64_t column) const {
    return {data == nullptr ? nullptr : data + row * stride + column, stride};
  }
};

/// out = x factor + addend, on one thread. x is f32 and has columns; one of the factor's strides is 1. The addend may
/// be `out`.
void panel_product(const Matrix& x, const Matrix& factor, const Rows<float>& out, Addend addend = {});

}  // namespace tokengraft::kernels
