#pragma once

#include <cstdint>
#include <span>

#include "ops/cpu/cpu_kernels.h"

// Quantised matrices. A weight is (code - 2^(bits - 1)) times the scale of its group, which is a block or half of one.
// Where there are offsets, it is its code times that scale, plus the group's offset.
namespace tokengraft::kernels {

inline constexpr std::int64_t kBlockInputs = 32;
inline constexpr std::int64_t kPanelOutputs = 16;

enum class ScaleType : std::uint8_t { bf16, f16, f32 };

/// A panel's outputs lie side by side, as the lanes of a vector, so a product needs no sum across lanes and reads one
/// stream. A word holds the codes of one output for the next 4 or 8 inputs, lowest first. Zeros pad both ways.
/// Codes of 6 bits take a byte each, and every fourth word lies in the top bits of the three before it.
struct BlockMatrix {
  const std::uint32_t* codes;  ///< [panels][blocks * bits][kPanelOutputs]
  const void* scales;          ///< [panels][blocks * groups][kPanelOutputs]
  const float* offsets;        ///< The same, or null.
  ScaleType scale_type;
  int bits;
  std::int64_t blocks;
  int groups;  ///< In a block: 1 or 2.

  /// With 6 bits, `input` is a multiple of 16.
  [[nodiscard]] const std::uint32_t* word(std::int64_t output, std::int64_t input) const {
    return codes + (output / kPanelOutputs * blocks * bits + input * bits / kBlockInputs) * kPanelOutputs +
           output % kPanelOutputs;
  }

  /// The place of a weight's scale and offset.
  [[nodiscard]] std::int64_t group(std::int64_t output, std::int64_t input) const {
    return (output / kPanelOutputs * blocks * groups + input * groups / kBlockInputs) * kPanelOutputs +
           output % kPanelOutputs;
  }

  /// What a code counts from.
  [[nodiscard]] int bias() const { return offsets != nullptr ? 0 : 1 << (bits - 1); }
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

/// Puts one output's codes, given as a byte each, into its lane of a panel.
void pack_codes(std::span<const std::uint8_t> codes, int bits, std::uint32_t* lane);

/// A token's inputs for one block, each divided by its code's place value in the word, so that a mask unpacks a code.
struct BlockInput {
  float values[kBlockInputs];
  float sums[3];  ///< Of the undivided inputs: all, the first half and the second.
};

/// Codes of 6 and of 8 bits take the same inputs.
void prepare_inputs(std::span<const float> token, int bits, BlockInput* blocks);

/// For few tokens: `inputs` [out.count][blocks] times the panel that starts at `output`.
void multiply_blocks(const BlockInput* inputs, const BlockMatrix& matrix, std::int64_t output, const Rows<float>& out);

}  // namespace tokengraft::kernels
