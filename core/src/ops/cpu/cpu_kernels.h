#pragma once

#include <cstdint>
#include <limits>
#include <span>

// Single-threaded f32 loops. Each is compiled for several instruction sets, of which one is picked at run time.
namespace tokengraft::kernels {

/// A matrix whose rows lie `stride` elements apart.
template <class Element>
struct Rows {
  Element* data;
  std::int64_t count;
  std::int64_t width;
  std::int64_t stride;

  Element* operator[](std::int64_t row) const { return data + row * stride; }
};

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

bool has_bf16_products();
bool has_matrix_tiles();

/// out[t][n] = x[t] . weights[n], for contiguous weights [out.width, x.width].
void dot_rows_f32(const Rows<const float>& x, const float* weights, const Rows<float>& out);
void dot_rows_bf16(const Rows<const float>& x, const std::uint16_t* weights, const Rows<float>& out);

/// How a head's dot products become the scores of its softmax.
struct Scoring {
  float scale = 1;
  float cap = 0;                                         ///< 0 is none.
  float sink = -std::numeric_limits<float>::infinity();  ///< One more score, which has no value.
};

template <class Element>
struct HeadKeys {
  Rows<const Element> keys;
  Rows<const Element> values;
};

/// One head of one query, in one softmax over all the keys of `sets`. They are f32, or the bits of bf16.
template <class Element>
void attend(const float* query, std::span<const HeadKeys<Element>> sets, const Scoring& scoring, float* out);

}  // namespace tokengraft::kernels
