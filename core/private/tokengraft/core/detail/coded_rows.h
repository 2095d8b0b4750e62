#pragma once

#include <cstdint>
#include <functional>

namespace tokengraft::detail {

/// How a file's weights are held without rounding. A weight is its code times its group's scale, plus its group's
/// offset. Where there are no offsets, a code counts from -2^(bits - 1).
struct CodeForm {
  int bits = 8;                ///< 4, 6 or 8.
  std::int64_t group = 32;     ///< 16 or 32 weights of a row.
  bool scales_in_f16 = false;  ///< They fit it. Else they take an f32.
  bool has_offsets = false;
};

/// A matrix in such a form. Its inputs are a multiple of 32.
struct CodedRows {
  std::int64_t outputs = 0;
  std::int64_t inputs = 0;
  CodeForm form;

  /// Gives a byte for each code of a row, and a finite scale and any offset for each group. Many threads call it.
  std::function<void(std::int64_t row, std::uint8_t* codes, float* scales, float* offsets)> read;
};

}  // namespace tokengraft::detail
