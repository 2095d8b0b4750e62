#pragma once

#include <cstdint>

#include "decoder/cpu_kernels.h"

// A matrix product for many tokens that widens the weights while it packs them, which any BLAS must do anyway.
namespace tokengraft::kernels {

inline constexpr std::int64_t kPanelColumns = 16;

/// True for a CPU with AVX2 and nothing wider. Elsewhere the BLAS has instructions that this product lacks.
bool suits_panels();

/// A [depth, columns] matrix of f32 or bf16. One of its strides is 1.
struct Factor {
  const void* data;
  bool bf16;
  std::int64_t depth_stride;
  std::int64_t column_stride;
};

/// out = x factor, or out += x factor, in columns [begin, end) only. Single-threaded.
void panel_product(const Rows<const float>& x, const Factor& factor, std::int64_t begin, std::int64_t end,
                   bool accumulate, const Rows<float>& out);

}  // namespace tokengraft::kernels
