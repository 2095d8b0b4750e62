#pragma once

#include <cstdint>
#include <span>

#include "ops/cpu/cpu_kernels.h"

// Quantised matrices. A weight is (code - 2^(bits - 1)) times the scale of its block.
namespace tokengraft::kernels {

inline constexpr std::int64_t kBlockInputs = 32;
inline constexpr std::int64_t kPanelOutputs = 16;

/// A panel's outputs lie side by side, as the lanes of a vector, so a product needs no sum across lanes and reads one
/// stream. A word holds the codes of one output for the next 4 or 8 inputs, lowest first. Zeros pad both ways.
struct BlockMatrix {
  const std::uint32_t* codes;   ///< [panels][blocks * bits][kPanelOutputs]
  const std::uint16_t* scales;  ///< bf16 [panels][blocks][kPanelOutputs]
  int bits;
  std::int64_t blocks;

  [[nodiscard]] const std::uint32_t* word(std::int64_t output, std::int64_t input) const {
    return codes + (output / kPanelOutputs * blocks * bits + input * bits / kBlockInputs) * kPanelOutputs +
           output % kPanelOutputs;
  }
  [[nodiscard]] const std::uint16_t* scale(std::int64_t output, std::int64_t input) const {
    return scales + (output / kPanelOutputs * blocks + input / kBlockInputs) * kPanelOutputs + output % kPanelOutputs;
  }
};

/// A part of a BlockMatrix or of its transpose, as the right side of a product. It starts at multiples of 8.
struct BlockFactor {
  BlockMatrix matrix;
  bool transposed;  ///< Its rows are the matrix's inputs.
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t first_row = 0;
  std::int64_t first_column = 0;

  [[nodiscard]] BlockFactor block(std::int64_t row, std::int64_t height, std::int64_t column,
                                  std::int64_t width) const {
    return {matrix, transposed, height, width, first_row + row, first_column + column};
  }
};

/// Fills one panel from up to kPanelOutputs rows. A block with a weight that is not finite gets the scale NaN.
void quantize_panel(const Matrix& rows, int bits, std::uint32_t* codes, std::uint16_t* scales);

/// A token's inputs for one block, each divided by its code's place value in the word, so that a mask unpacks a code.
struct BlockInput {
  float values[kBlockInputs];
  float offset;  ///< What the codes' bias takes from the product.
};

void prepare_inputs(std::span<const float> token, int bits, BlockInput* blocks);

/// For few tokens: `inputs` [out.count][blocks] times the panel that starts at `output`.
void multiply_blocks(const BlockInput* inputs, const BlockMatrix& matrix, std::int64_t output, const Rows<float>& out);

}  // namespace tokengraft::kernels
