#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/row_source.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/dtype.h"

namespace tokengraft {

/// Both throw for a type that the other side lacks.
at::ScalarType scalar_type_of(DType dtype);
DType dtype_of(at::ScalarType type);

/// A tensor that knows its dtype, its shape and where its contiguous bytes come from. Copies are cheap.
class LazyTensor {
 public:
  LazyTensor() = default;
  LazyTensor(DType dtype, Shape shape, Bytes bytes);

  /// Shares `tensor` if it is contiguous and on the CPU.
  explicit LazyTensor(const at::Tensor& tensor);

  /// A tensor whose rows (slices of the first axis) are computed each time that they are read.
  static LazyTensor from_rows(DType dtype, Shape shape, RowSource::Reader read_rows);

  /// A tensor that is computed when first read, and then kept.
  static LazyTensor deferred(DType dtype, Shape shape, std::function<at::Tensor()> compute);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Bytes& bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t numel() const;

  /// Reads into memory of its own.
  [[nodiscard]] at::Tensor load() const;

  /// A private mapping of its own where the bytes lie aligned in one file, else `load()`. Writes never reach the file.
  [[nodiscard]] at::Tensor map() const;

  /// `count` slices of the first axis, from `begin`.
  [[nodiscard]] LazyTensor rows(std::int64_t begin, std::int64_t count) const;

  [[nodiscard]] LazyTensor reshape(Shape shape) const;

  /// Converts as it is read.
  [[nodiscard]] LazyTensor to(DType dtype) const;

  /// The rows of a matrix, or the entries of a vector as rows of width 1.
  [[nodiscard]] RowSource row_source() const;

 private:
  DType dtype_ = DType::F32;
  Shape shape_ = {0};
  Bytes bytes_;
};

using TensorMap = std::map<std::string, LazyTensor>;

}  // namespace tokengraft
