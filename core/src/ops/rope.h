#pragma once

#include <span>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

/// RoPE at the positions of one pass.
class RopeTable {
 public:
  /// A run of tokens, and the length of the text that they belong to.
  struct Document {
    std::int64_t tokens = 0;
    std::int64_t text_length = 0;
  };

  /// `positions` is I64 [T], on the device to compute on.
  RopeTable(const Rope& rope, const at::Tensor& positions, std::span<const Document> documents, at::ScalarType dtype);

  /// Turns [T, heads, head_dim].
  [[nodiscard]] at::Tensor apply(const at::Tensor& x, Ops ops) const;

 private:
  RopeLayout layout_;
  at::Tensor cos_;  ///< [T, 1, dims / 2]
  at::Tensor sin_;
};

}  // namespace tokengraft
