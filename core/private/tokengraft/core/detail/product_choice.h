#pragma once

#include <cstdint>

#include "tokengraft/core/frozen_layers.h"

namespace tokengraft::detail {

/// Which of the CPU's kernels a product takes.
enum class Products : std::uint8_t {
  by_count,     ///< The fastest for its number of tokens.
  as_for_one,   ///< The one for a single token, which rounds nothing to int8.
  as_for_many,  ///< The one for a full batch.
};

/// Makes a token's result independent of the others in its pass, on this thread and while it lives.
///
/// Kernels sum in different orders. In f32 that changes only last bits, so there the choice stays free. In bf16 and
/// int8 a last bit tips a rounding, and within a few layers all the roundings differ.
///
/// Of nested choices the outermost holds, so a caller whose batches never vary can keep `by_count`.
class ProductChoice {
 public:
  ProductChoice(Precision precision, Products products);
  ProductChoice(const ProductChoice&) = delete;
  ProductChoice& operator=(const ProductChoice&) = delete;
  ~ProductChoice();

  /// The number of tokens to choose a kernel by, for a product that has `tokens`.
  static std::int64_t counted(std::int64_t tokens);

  static bool is_free();

  /// This thread's, for the threads that help it.
  static Products current();

 private:
  bool decides_;
};

}  // namespace tokengraft::detail
