#include "formats/gguf/read/block_codes.h"

#include <array>
#include <cmath>
#include <cstring>
#include <map>

#include <c10/util/Half.h>

namespace tokengraft {
namespace {

using Block = const std::uint8_t* __restrict;
using Codes = std::uint8_t* __restrict;

float half_at(const std::uint8_t* bytes) {
  return c10::Half(static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8), c10::Half::from_bits());
}

/// `Count` bytes hold twice as many codes: the first in their lower halves, and the rest above.
template <int Count>
void split_nibbles(Block bytes, Codes codes) {
  for (int i = 0; i < Count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[Count + i] = bytes[i] >> 4;
  }
}

/// A scale, perhaps an offset, perhaps a fifth bit for each code, and 16 bytes.
template <bool HasOffset, bool HasFifth>
void unpack_simple(Block block, Codes codes, float* scales, float* offsets) {
  scales[0] = half_at(block);
  if (HasOffset) offsets[0] = half_at(block + 2);
  const auto* const rest = block + (HasOffset ? 4 : 2);
  split_nibbles<16>(rest + (HasFifth ? 4 : 0), codes);
  // Five bits count from -16, and our six from -32.
  for (int i = 0; HasFifth && i < 32; ++i) codes[i] += ((rest[i / 8] >> i % 8 & 1) + (HasOffset ? 0 : 1)) * 16;
}

void unpack_q8(Block block, Codes codes, float* scales, float* /*offsets*/) {
  scales[0] = half_at(block);
  for (int i = 0; i < 32; ++i) codes[i] = block[2 + i] ^ 128;
}

void look_up(Block bytes, const std::array<int, 16>& levels, int bias, Codes codes) {
  split_nibbles<16>(bytes, codes);
  for (int i = 0; i < 32; ++i) codes[i] = levels[codes[i]] + bias;
}

void unpack_iq4(Block block, Codes codes, float* scales, float* /*offsets*/) {
  static constexpr std::array kLevels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  scales[0] = half_at(block);
  look_up(block + 2, kLevels, 128, codes);
}

void unpack_mxfp4(Block block, Codes codes, float* scales, float* /*offsets*/) {
  static constexpr std::array kDoubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  scales[0] = std::ldexp(1.0F, block[0] - 128);
  look_up(block + 1, kDoubled, 32, codes);
}

/// Adds to 256 codes two bits each, from 64 bytes. A run of 32 bytes serves four runs of codes.
void add_pairs(Block bytes, int place, Codes codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] += (bytes[run / 4 * 32 + i] >> run % 4 * 2 & 3) << place;
  }
}

/// Adds one bit each, from 32 bytes.
void add_singles(Block bytes, int place, Codes codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] += (bytes[i] >> run & 1) << place;
  }
}

void unpack_q2_k(Block block, Codes codes, float* scales, float* offsets) {
  std::memset(codes, 0, 256);
  add_pairs(block + 16, 0, codes);
  const float step = half_at(block + 80);
  const float drop = half_at(block + 82);
  for (int g = 0; g < 16; ++g) {
    scales[g] = step * static_cast<float>(block[g] & 15);
    offsets[g] = -drop * static_cast<float>(block[g] >> 4);
  }
}

void unpack_q3_k(Block block, Codes codes, float* scales, float* /*offsets*/) {
  std::memset(codes, 4, 256);  // Three bits count from -4, and our four from -8.
  add_singles(block, 2, codes);
  add_pairs(block + 32, 0, codes);
  const auto* const packed = block + 96;
  const float step = half_at(block + 108);
  for (int g = 0; g < 16; ++g) {
    const int level = (packed[g % 8] >> g / 8 * 4 & 15) | (packed[8 + g % 4] >> g / 4 * 2 & 3) << 4;
    scales[g] = step * static_cast<float>(level - 32);
  }
}

/// q4_k and q5_k. Their eight scales and offsets have six bits each, in 12 bytes.
template <bool HasFifth>
void unpack_q45_k(Block block, Codes codes, float* scales, float* offsets) {
  const float step = half_at(block);
  const float drop = half_at(block + 2);
  const auto* const packed = block + 4;
  for (int g = 0; g < 4; ++g) {
    scales[g] = step * static_cast<float>(packed[g] & 63);
    offsets[g] = -drop * static_cast<float>(packed[4 + g] & 63);
    scales[4 + g] = step * static_cast<float>((packed[8 + g] & 15) | packed[g] >> 6 << 4);
    offsets[4 + g] = -drop * static_cast<float>(packed[8 + g] >> 4 | packed[4 + g] >> 6 << 4);
  }
  for (std::size_t i = 0; i < 4; ++i) split_nibbles<32>(block + (HasFifth ? 48 : 16) + 32 * i, codes + 64 * i);
  if (HasFifth) add_singles(block + 16, 4, codes);
}

void unpack_q6_k(Block block, Codes codes, float* scales, float* /*offsets*/) {
  for (std::size_t i = 0; i < 2; ++i) split_nibbles<64>(block + 64 * i, codes + 128 * i);
  add_pairs(block + 128, 4, codes);
  const float step = half_at(block + 208);
  for (int g = 0; g < 16; ++g) scales[g] = step * static_cast<float>(static_cast<std::int8_t>(block[192 + g]));
}

}  // namespace

const BlockCodes* find_block_codes(BlockType type) {
  using enum BlockType;
  static const std::map<BlockType, BlockCodes> all = {
      {q4_0, {{.bits = 4, .scales_in_f16 = true}, unpack_simple<false, false>}},
      {q4_1, {{.bits = 4, .scales_in_f16 = true, .has_offsets = true}, unpack_simple<true, false>}},
      {q5_0, {{.bits = 6, .scales_in_f16 = true}, unpack_simple<false, true>}},
      {q5_1, {{.bits = 6, .scales_in_f16 = true, .has_offsets = true}, unpack_simple<true, true>}},
      {q8_0, {{.bits = 8, .scales_in_f16 = true}, unpack_q8}},
      {iq4_nl, {{.bits = 8, .scales_in_f16 = true}, unpack_iq4}},
      {mxfp4, {{.bits = 6}, unpack_mxfp4}},
      {q2_k, {{.bits = 4, .group = 16, .has_offsets = true}, unpack_q2_k}},
      {q3_k, {{.bits = 4, .group = 16}, unpack_q3_k}},
      {q4_k, {{.bits = 4, .has_offsets = true}, unpack_q45_k<false>}},
      {q5_k, {{.bits = 6, .has_offsets = true}, unpack_q45_k<true>}},
      {q6_k, {{.bits = 6, .group = 16}, unpack_q6_k}},
  };
  const auto found = all.find(type);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace tokengraft
