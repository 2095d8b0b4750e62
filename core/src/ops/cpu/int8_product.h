#pragma once

#include <cstdint>

#include "ops/cpu/panel_product.h"

// A matrix product that rounds both sides to 8 bits. Along the summed axis, each kSpan values share a scale.
// It needs AVX2.
//
// A few values of the left side are far larger than the rest: some channels of a trained model's activations, or the
// label's entry in the logits' gradient. Rounded, such an outlier would coarsen its span, and magnify the rounding of
// the weights that it meets. So it is taken out, and multiplied in f32 with those weights in bf16.
namespace tokengraft::kernels {

inline constexpr std::int64_t kSpan = 64;

/// Whether it takes AVX512-VNNI. With AVX2 alone the factor gets 7 bits, so that no sum of two products saturates.
bool has_vnni();

/// More outliers than a row can have, even if the sum of its sizes is rounded down.
constexpr std::int64_t outlier_room(std::int64_t width, int ratio) { return width / (ratio - 1) + 1; }

struct Outlier {
  std::uint32_t place;  ///< In its row.
  float value;
};

/// A span of a row of the left side, with zeros for its outliers and past the row's end.
struct RoundedSpan {
  std::int8_t codes[kSpan];
  float scale;
  std::int32_t offset;      ///< What the bias of the factor's codes takes from the product; with AVX2, by halves.
  const Outlier* outliers;  ///< Those of the next span follow them.
  const Outlier* outliers_end;
};

/// `width` values to their spans and their outliers, which are over `ratio` times the mean size. A value that is not
/// finite makes the scales NaN.
void round_row(const float* values, std::int64_t width, int ratio, RoundedSpan* spans, Outlier* outliers);

/// out = x factor + addend, on one thread. The factor is rounded as it is packed. The addend may be `out`.
void int8_product(const Rows<const RoundedSpan>& x, const Matrix& factor, const Rows<float>& out, Addend addend);
void int8_product(const Rows<const RoundedSpan>& x, const BlockFactor& factor, const Rows<float>& out, Addend addend);

}  // namespace tokengraft::kernels
