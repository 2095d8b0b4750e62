#pragma once

#include <cstring>

#include "ops/cpu/block_matrix.h"
#include "ops/cpu/lanes.h"

// Reads a BlockMatrix into vectors, with a lane for each of 8 or 16 outputs.
namespace tokengraft::kernels {

/// The bits that a code takes in the words that `code_word` gives.
constexpr int code_width(int bits) { return bits == 4 ? 4 : 8; }

/// Word `index` of the 16 inputs whose codes start at `words`.
template <class Lanes, int Bits>
TOKENGRAFT_INLINE typename Lanes::Unsigned code_word(const std::uint32_t* words, std::int64_t index) {
  const auto stored = [&](std::int64_t i) TOKENGRAFT_INLINE_LAMBDA {
    return lanes_at<typename Lanes::Unsigned>(words + i * kPanelOutputs);
  };
  if (Bits != 6) return stored(index);
  if (index < 3) return stored(index) & 0x3f3f3f3fU;
  return (stored(0) >> 6 & 0x03030303U) | (stored(1) >> 4 & 0x0c0c0c0cU) | (stored(2) >> 2 & 0x30303030U);
}

template <class Lanes>
TOKENGRAFT_INLINE typename Lanes::Values scales_at(const BlockMatrix& matrix, std::int64_t group) {
  using Values = typename Lanes::Values;
  using Signed = typename Lanes::Signed;
  if (matrix.scale_type == ScaleType::f32) return lanes_at<Values>(static_cast<const float*>(matrix.scales) + group);
  const auto halves = __builtin_convertvector(
      lanes_at<typename Lanes::Halves>(static_cast<const std::uint16_t*>(matrix.scales) + group),
      typename Lanes::Unsigned);
  if (matrix.scale_type == ScaleType::bf16) return reinterpret_cast<Values>(halves << 16);
  // A finite f16. A small one is a count of 2^-24, and is widened as that, since denormal operands are slow.
  const auto size = reinterpret_cast<Signed>(halves & 0x7fffU);
  const auto small = reinterpret_cast<Signed>(__builtin_convertvector(size, Values) * 0x1p-24F);
  const Signed bits = size < 0x400 ? small : (size << 13) + (112 << 23);
  return reinterpret_cast<Values>(bits | reinterpret_cast<Signed>((halves & 0x8000U) << 16));
}

}  // namespace tokengraft::kernels
