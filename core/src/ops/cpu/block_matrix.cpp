#include "ops/cpu/block_matrix.h"

#include <algorithm>
#include <bit>

#include "ops/cpu/block_lanes.h"

namespace tokengraft::kernels {
namespace {

using WideWords = WideLanes::Unsigned;
using WideIntegers = WideLanes::Signed;
using WideHalves = WideLanes::Halves;
using BlockWeights = WideFloats[kBlockInputs];

/// Codes come from main memory, faster when they are asked for this many words early.
constexpr std::int64_t kPrefetchWords = 1024;

template <class Body>
void run_on_panels(const Body& body) {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::avx512) return run_with_avx512(body);
#endif
  run_widest(body);
}

TOKENGRAFT_INLINE WideFloats inverse_of(const WideFloats& x) { return x * x > 1e-36F ? 1.0F / x : WideFloats{}; }

/// The nearest integer from -half to half - 1. NaN gives the lowest.
TOKENGRAFT_INLINE WideFloats nearest_level(const WideFloats& x, float half) {
  const WideFloats raised = x > -half ? x : WideFloats{} - half;
  return ((raised < half - 1 ? raised : WideFloats{} + (half - 1)) + kRounder) - kRounder;
}

TOKENGRAFT_INLINE WideFloats extreme_of(const BlockWeights& weights) {
  WideFloats extreme = {};
  for (const auto& x : weights) extreme = x * x > extreme * extreme ? x : extreme;
  return extreme;
}

/// Of a few ways to spread the weights over 16 levels, the scale with the least squared error.
TOKENGRAFT_INLINE WideFloats searched_scale(const BlockWeights& weights) {
  const WideFloats unit = inverse_of(extreme_of(weights));
  WideFloats best = {};
  WideFloats most_explained = {};
  for (const float level : {-7.0F, -7.5F, -8.0F, -8.5F, -9.0F}) {
    WideFloats along = {};
    WideFloats squares = {};
    for (const auto& x : weights) {
      const WideFloats code = nearest_level(x * (unit * level), 8);
      along += x * code;
      squares += code * code;
    }
    const WideFloats scale = along * inverse_of(squares);
    const auto better = scale * along > most_explained * 1.00001F;
    best = better ? scale : best;
    most_explained = better ? scale * along : most_explained;
  }
  return best;
}

TOKENGRAFT_INLINE void quantize_block(const BlockWeights& weights, int bits, std::uint32_t* codes,
                                      std::uint16_t* scales) {
  WideFloats scale = bits == 4 ? searched_scale(weights) : extreme_of(weights) / 127.0F;
  for (const auto& x : weights) scale += x * 0.0F;
  const WideWords rounded = (reinterpret_cast<WideWords>(scale) + 0x8000U) & 0xFFFF0000U;
  const WideHalves halves = __builtin_convertvector(rounded >> 16, WideHalves);
  std::memcpy(scales, &halves, sizeof halves);

  const WideFloats inverse = inverse_of(reinterpret_cast<WideFloats>(rounded));
  const auto half = static_cast<float>(1 << (bits - 1));
  const WideFloats* next = weights;
  for (std::int64_t w = 0; w < bits; ++w) {
    WideWords word = {};
    for (int shift = 0; shift < 32; shift += bits) {
      const WideIntegers code = __builtin_convertvector(nearest_level(*next++ * inverse, half) + half, WideIntegers);
      word |= reinterpret_cast<WideWords>(code) << shift;
    }
    std::memcpy(codes + w * kPanelOutputs, &word, sizeof word);
  }
}

template <class Element>
TOKENGRAFT_INLINE void gather_block(const Matrix& part, BlockWeights& weights) {
  for (std::int64_t row = 0; row < part.rows; ++row) {
    const auto* from = static_cast<const Element*>(part.data) + row * part.row_stride;
    for (std::int64_t i = 0; i < part.columns; ++i) {
      auto* const lanes = reinterpret_cast<float*>(&weights[i]);
      if constexpr (sizeof(Element) == 2) {
        lanes[row] = std::bit_cast<float>(std::uint32_t{from[i * part.column_stride]} << 16);
      } else {
        lanes[row] = from[i * part.column_stride];
      }
    }
  }
}

template <int Bits, int Tokens>
TOKENGRAFT_INLINE void multiply_tokens(const BlockInput* inputs, const BlockMatrix& matrix, std::int64_t output,
                                       const Rows<float>& out) {
  constexpr int kWidth = code_width(Bits);
  constexpr int kInWord = 32 / kWidth;
  constexpr int kHalf = kBlockInputs / 2;
  constexpr int kChains = 4 / Tokens;  // So that no sum waits for the one before.
  const std::uint32_t* codes = matrix.word(output, 0);
  const auto bias = static_cast<float>(matrix.bias());
  const std::int64_t scale_bytes = matrix.scale_type == ScaleType::f32 ? 4 : 2;
  auto group = matrix.group(output, 0);
  WideFloats totals[Tokens] = {};
  for (std::int64_t block = 0; block < matrix.blocks; ++block) {
    WideFloats sums[Tokens][kChains] = {};
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half, codes += Bits / 2 * kPanelOutputs) {
      for (int w = 0; w < Bits / 2; ++w) __builtin_prefetch(codes + w * kPanelOutputs + kPrefetchWords);
#pragma GCC unroll 4
      for (int w = 0; w < kHalf / kInWord; ++w) {
        const WideWords word = code_word<WideLanes, Bits>(codes, w);
#pragma GCC unroll 8
        for (int j = 0; j < kInWord; ++j) {
          const WideWords code =
              j + 1 < kInWord ? word & (((1U << kWidth) - 1) << (kWidth * j)) : word >> (32 - kWidth);
          const WideFloats values = __builtin_convertvector(reinterpret_cast<WideIntegers>(code), WideFloats);
          for (int t = 0; t < Tokens; ++t)
            sums[t][j % kChains] += inputs[t * matrix.blocks + block].values[half * kHalf + w * kInWord + j] * values;
        }
      }
      if (half == 0 && matrix.groups == 1) continue;
      __builtin_prefetch(static_cast<const std::byte*>(matrix.scales) + (group + kPrefetchWords / 2) * scale_bytes);
      const auto scale = scales_at<WideLanes>(matrix, group);
      for (int t = 0; t < Tokens; ++t) {
        const float input_sum = inputs[t * matrix.blocks + block].sums[matrix.groups == 1 ? 0 : 1 + half];
        for (int chain = 1; chain < kChains; ++chain) sums[t][0] += sums[t][chain];
        totals[t] += (sums[t][0] - input_sum * bias) * scale;
        if (matrix.offsets != nullptr) totals[t] += input_sum * lanes_at<WideFloats>(matrix.offsets + group);
        for (auto& sum : sums[t]) sum = WideFloats{};
      }
      if (matrix.offsets != nullptr) __builtin_prefetch(matrix.offsets + group + kPrefetchWords / 2);
      group += kPanelOutputs;
    }
  }
  for (int t = 0; t < Tokens; ++t) std::memcpy(out[t], &totals[t], out.width * sizeof(float));
}

template <int Bits>
TOKENGRAFT_INLINE void multiply_all_tokens(const BlockInput* inputs, const BlockMatrix& matrix, std::int64_t output,
                                           const Rows<float>& out) {
  for (std::int64_t t = 0; t < out.count; t += 4) {
    const Rows<float> rest{out[t], out.count - t, out.width, out.stride};
    const auto* const own = inputs + t * matrix.blocks;
    if (rest.count == 1) multiply_tokens<Bits, 1>(own, matrix, output, rest);
    if (rest.count == 2) multiply_tokens<Bits, 2>(own, matrix, output, rest);
    if (rest.count == 3) multiply_tokens<Bits, 3>(own, matrix, output, rest);
    if (rest.count >= 4) multiply_tokens<Bits, 4>(own, matrix, output, rest);
  }
}

}  // namespace

void quantize_panel(const Matrix& rows, int bits, std::uint32_t* codes, std::uint16_t* scales) {
  run_on_panels([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t first = 0; first < rows.columns; first += kBlockInputs) {
      const auto part = rows.block(0, rows.rows, first, std::min(kBlockInputs, rows.columns - first));
      BlockWeights weights = {};
      rows.bf16 ? gather_block<std::uint16_t>(part, weights) : gather_block<float>(part, weights);
      const auto block = first / kBlockInputs;
      quantize_block(weights, bits, codes + block * bits * kPanelOutputs, scales + block * kPanelOutputs);
    }
  });
}

void pack_codes(std::span<const std::uint8_t> codes, int bits, std::uint32_t* lane) {
  for (std::size_t first = 0; first < codes.size(); first += 16, lane += bits / 2 * kPanelOutputs) {
    std::uint32_t words[4];
    std::memcpy(words, &codes[first], sizeof words);
    const auto halved = [](std::uint32_t word) {
      word = (word | word >> 4) & 0x00ff00ffU;
      return (word | word >> 8) & 0xffffU;
    };
    if (bits == 4) {
      for (std::int64_t i = 0; i < 2; ++i)
        lane[i * kPanelOutputs] = halved(words[2 * i]) | halved(words[2 * i + 1]) << 16;
    } else if (bits == 6) {
      for (int i = 0; i < 3; ++i) lane[i * kPanelOutputs] = words[i] | (words[3] >> 2 * i & 0x03030303U) << 6;
    } else {
      for (int i = 0; i < 4; ++i) lane[i * kPanelOutputs] = words[i];
    }
  }
}

void prepare_inputs(std::span<const float> token, int bits, BlockInput* blocks) {
  const int width = code_width(bits);
  float factors[kBlockInputs];
  for (int i = 0; i < kBlockInputs; ++i) {
    const int shift = i * width % 32;
    factors[i] = shift + width == 32 ? 1 : 1 / static_cast<float>(1 << shift);
  }
  run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t first = 0; first < std::ssize(token); first += kBlockInputs, ++blocks) {
      *blocks = {};
      std::copy_n(token.begin() + first, std::min(kBlockInputs, std::ssize(token) - first), blocks->values);
      const float* const values = blocks->values;
      const Floats low = load(values) + load(values + kLanes);
      const Floats high = load(values + 2 * kLanes) + load(values + 3 * kLanes);
      blocks->sums[0] = sum(low + high);
      blocks->sums[1] = sum(low);
      blocks->sums[2] = sum(high);
      for (std::int64_t i = 0; i < kBlockInputs; i += kLanes)
        store(blocks->values + i, load(values + i) * load(factors + i));
    }
  });
}

void multiply_blocks(const BlockInput* inputs, const BlockMatrix& matrix, std::int64_t output, const Rows<float>& out) {
  run_on_panels([&]() TOKENGRAFT_INLINE_LAMBDA {
    if (matrix.bits == 4) multiply_all_tokens<4>(inputs, matrix, output, out);
    if (matrix.bits == 6) multiply_all_tokens<6>(inputs, matrix, output, out);
    if (matrix.bits == 8) multiply_all_tokens<8>(inputs, matrix, output, out);
  });
}

}  // namespace tokengraft::kernels
