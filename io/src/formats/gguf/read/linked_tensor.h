#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "tokengraft/core/frozen_layers.h"

#include "formats/gguf/read/gguf_header.h"
#include "formats/gguf/tensor_links.h"

namespace tokengraft {

/// One of our tensors, read back along its links. It is seen as a stack of matrices [outputs, inputs]: most have one
/// matrix, and a vector has rows of one number.
class LinkedTensor : public std::enable_shared_from_this<LinkedTensor> {
 public:
  /// `links` are all those to one tensor. Each must name a tensor of `header`.
  LinkedTensor(const std::vector<const TensorLink*>& links, const GgufHeader& header);

  /// In our layout. Read it only if it has the shape that the model calls for.
  [[nodiscard]] LazyTensor values() const;

  /// Whether any of it is in blocks.
  [[nodiscard]] bool is_quantized() const;

  /// One matrix with the file's values. It holds their codes, if they have any and `holds_codes`; else it reads the
  /// file. Nothing if it would have to read the file from another device than the CPU.
  [[nodiscard]] std::optional<Weight> weight(std::int64_t matrix, bool holds_codes, at::Device device) const;

 private:
  /// The rows that one link gives to one matrix.
  struct Piece {
    BlockType type;
    LazyTensor rows;  ///< U8, as stored.
  };

  /// For each of our rows and columns, its place in the pieces laid end to end. Undefined where nothing moves.
  struct Places {
    at::Tensor rows;
    at::Tensor columns;
  };

  [[nodiscard]] const Places& places() const;
  [[nodiscard]] at::Tensor read_rows(std::int64_t matrix, const at::Tensor& ids) const;
  [[nodiscard]] std::optional<detail::CodedRows> coded_rows(std::int64_t matrix) const;

  std::vector<TensorLink> links_;             ///< Those of the first matrix.
  std::vector<std::vector<Piece>> matrices_;  ///< A piece for each such link.
  Shape piece_shape_;
  std::int64_t outputs_ = 0;
  std::int64_t inputs_ = 0;
  DType dtype_ = DType::F32;
  mutable std::once_flag placed_;
  mutable Places places_;
};

}  // namespace tokengraft
