#pragma once

#include <cstdint>

#include "ops/cpu/block_matrix.h"

// A matrix product for many tokens that widens the weights while it packs them, which any BLAS must do anyway.
namespace tokengraft::kernels {

/// A product wastes nothing on columns that come in multiples of this.
inline constexpr std::int64_t kStripColumns = 16;

/// True for a CPU with AVX2 or AVX-512. Elsewhere the BLAS has instructions that this product lacks.
bool suits_panels();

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
/// be `out`, which may reach to the end of the last strip: the columns past the factor's then mean nothing.
void panel_product(const Matrix& x, const Matrix& factor, const Rows<float>& out, Addend addend = {});
void panel_product(const Matrix& x, const BlockFactor& factor, const Rows<float>& out, Addend addend = {});

}  // namespace tokengraft::kernels
