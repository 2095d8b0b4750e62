#pragma once

#include <cstdint>

#include "ops/cpu/panel_product.h"

// A matrix product that rounds both sides to 8 bits. Along the summed axis, each kSpan values share a scale, so an
// outlier coarsens only its neighbours. It needs AVX2.
namespace tokengraft::kernels {

inline constexpr std::int64_t kSpan = 64;

/// Whether it takes AVX512-VNNI. With AVX2 alone the factor gets 7 bits, so that no sum of two products saturates.
bool has_vnni();

/// A span of a row of the left side, with zeros past the row's end.
struct RoundedSpan {
  std::int8_t codes[kSpan];
  float scale;
  std::int32_t offset;  ///< What the bias of the factor's codes takes from the product; with AVX2, by halves.
};

/// `width` values to their spans. One that is not finite makes its span's scale NaN.
void round_row(const float* values, std::int64_t width, RoundedSpan* spans);

/// out = x factor + addend, on one thread. The factor is rounded as it is packed. The addend may be `out`.
void int8_product(const Rows<const RoundedSpan>& x, const Matrix& factor, const Rows<float>& out, Addend addend);
void int8_product(const Rows<const RoundedSpan>& x, const BlockFactor& factor, const Rows<float>& out, Addend addend);

}  // namespace tokengraft::kernels
