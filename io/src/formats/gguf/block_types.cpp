#include "formats/gguf/block_types.h"

#include <algorithm>
#include <array>
#include <cctype>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#ifndef TOKENGRAFT_WITHOUT_GGML
#include <ggml.h>
#endif

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr std::array<std::pair<std::uint8_t, DType>, 8> kPlainTypes = {{{0, DType::F32},
                                                                        {1, DType::F16},
                                                                        {24, DType::I8},
                                                                        {25, DType::I16},
                                                                        {26, DType::I32},
                                                                        {27, DType::I64},
                                                                        {28, DType::F64},
                                                                        {30, DType::BF16}}};

/// What ggml has for a quantised type.
struct BlockCodec {
  const char* name = nullptr;
  std::int64_t weights = 0;
  std::int64_t bytes = 0;
  bool needs_importance = false;
  void (*widen)(const void* blocks, float* out, std::int64_t weights) = nullptr;  ///< Null for activations' types.
  void (*quantize)(BlockType type, const float* values, void* blocks, std::int64_t weights) = nullptr;
};

#ifdef TOKENGRAFT_WITHOUT_GGML
std::optional<BlockCodec> find_codec(std::uint32_t /*number*/) {
  fail(ErrorKind::unsupported,
       "GGUF's quantised types need the library ggml, and this tokengraft was built without it. Install a released "
       "package, or install ggml or llama.cpp and build again.");
}
#else
void quantize_by_ggml(BlockType type, const float* values, void* blocks, std::int64_t weights) {
  ggml_quantize_chunk(static_cast<ggml_type>(type), values, blocks, 0, 1, weights, nullptr);
}

std::optional<BlockCodec> find_codec(std::uint32_t number) {
  if (number >= GGML_TYPE_COUNT) return std::nullopt;
  const auto type = static_cast<ggml_type>(number);
  const auto& traits = *ggml_get_type_traits(type);
  if (traits.blck_size == 0) return std::nullopt;
  // ggml would try iq1_m without one, which llama-quantize forbids.
  const bool needs_importance = ggml_quantize_requires_imatrix(type) || type == GGML_TYPE_IQ1_M;
  return BlockCodec{traits.type_name, traits.blck_size, static_cast<std::int64_t>(traits.type_size),
                    needs_importance, traits.to_float,  &quantize_by_ggml};
}
#endif

BlockCodec codec_of(BlockType type) {
  const auto number = static_cast<std::uint32_t>(type);
  const auto codec = find_codec(number);
  if (!codec) fail(ErrorKind::unsupported, "ggml has no type with the number ", number, ".");
  return *codec;
}

BlockCodec widening_codec(BlockType type, const std::string& subject) {
  const auto codec = codec_of(type);
  if (codec.widen == nullptr)
    fail(ErrorKind::unsupported, subject, " is in ", block_type_name(type), ", which ggml does not use for weights.");
  return codec;
}

std::int64_t blocks_per_task(const BlockCodec& codec) { return std::max<std::int64_t>(1, 16384 / codec.weights); }

}  // namespace

std::optional<BlockType> find_block_type(std::uint32_t number) {
  const bool is_plain = std::ranges::any_of(kPlainTypes, [&](const auto& entry) { return entry.first == number; });
  if (!is_plain && !find_codec(number)) return std::nullopt;
  return static_cast<BlockType>(number);
}

BlockType block_type_of(DType dtype) {
  for (const auto& [number, plain] : kPlainTypes) {
    if (plain == dtype) return static_cast<BlockType>(number);
  }
  fail(ErrorKind::unsupported, "GGUF has no type for ", dtype_name(dtype), ".");
}

std::optional<DType> plain_dtype(BlockType type) {
  for (const auto& [number, plain] : kPlainTypes) {
    if (number == static_cast<std::uint8_t>(type)) return plain;
  }
  return std::nullopt;
}

std::string block_type_name(BlockType type) {
  const auto plain = plain_dtype(type);
  std::string name(plain ? dtype_name(*plain) : codec_of(type).name);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return name;
}

std::int64_t block_weights(BlockType type) { return plain_dtype(type) ? 1 : codec_of(type).weights; }

std::int64_t block_bytes(BlockType type) {
  const auto plain = plain_dtype(type);
  return plain ? dtype_bits(*plain) / 8 : codec_of(type).bytes;
}

std::optional<std::uint64_t> blocks_size(BlockType type, const Shape& shape) {
  if (const auto plain = plain_dtype(type)) return byte_size(*plain, shape);
  const auto codec = codec_of(type);
  const auto widened = byte_size(DType::F32, shape);
  if (!widened || shape.empty() || shape.back() % codec.weights != 0) return std::nullopt;
  return *widened / sizeof(float) / codec.weights * codec.bytes;
}

bool needs_importance(BlockType type) { return !plain_dtype(type) && codec_of(type).needs_importance; }

bool can_quantize(BlockType type) {
  if (const auto plain = plain_dtype(type)) return is_plain_float(*plain);
  return codec_of(type).widen != nullptr && !needs_importance(type);
}

void widen_blocks(BlockType type, std::span<const std::byte> blocks, std::span<float> out) {
  const auto weights = std::ssize(out);
  if (blocks_size(type, {weights}) != blocks.size())
    fail(ErrorKind::mismatch, blocks.size(), " bytes of ", block_type_name(type), " are not ", weights, " weights.");
  if (const auto plain = plain_dtype(type)) {
    at::from_blob(out.data(), {weights})
        .copy_(at::from_blob(const_cast<std::byte*>(blocks.data()), {weights}, scalar_type_of(*plain)));
  } else {
    widening_codec(type, "A tensor").widen(blocks.data(), out.data(), weights);
  }
}

LazyTensor widened_blocks(const Bytes& blocks, BlockType type, const Shape& shape, const std::string& name) {
  if (blocks_size(type, shape) != blocks.size()) {
    fail(ErrorKind::damaged, in_quotes(name), " has ", blocks.size(), " bytes, which are not ", shape_text(shape),
         " weights in ", block_type_name(type), ".");
  }
  if (const auto plain = plain_dtype(type)) return {*plain, shape, blocks};
  const auto codec = widening_codec(type, in_quotes(name));
  const LazyTensor stored(DType::U8, {static_cast<std::int64_t>(blocks.size()) / codec.bytes, codec.bytes}, blocks);
  const auto read = [stored, codec](std::int64_t first, std::int64_t count) {
    const at::Tensor bytes = stored.rows(first, count).load();
    auto values = at::empty({count, codec.weights}, at::kFloat);
    const auto* from = bytes.const_data_ptr<std::uint8_t>();
    auto* to = values.data_ptr<float>();
    at::parallel_for(0, count, blocks_per_task(codec), [&](std::int64_t begin, std::int64_t end) {
      codec.widen(from + begin * codec.bytes, to + begin * codec.weights, (end - begin) * codec.weights);
    });
    return values;
  };
  return LazyTensor::from_rows(DType::F32, {stored.shape()[0], codec.weights}, read).reshape(shape);
}

Bytes quantized_blocks(const LazyTensor& tensor, BlockType type, const std::string& name) {
  if (const auto plain = plain_dtype(type)) return tensor.to(*plain).bytes();
  const auto codec = codec_of(type);
  if (!can_quantize(type)) {
    fail(ErrorKind::unsupported, in_quotes(name), " cannot be quantised to ", block_type_name(type), ", which ",
         codec.needs_importance ? "needs an importance matrix." : "ggml does not use for weights.");
  }
  if (!blocks_size(type, tensor.shape())) {
    fail(ErrorKind::unsupported, in_quotes(name), " has the shape ", shape_text(tensor.shape()), ", and a row in ",
         block_type_name(type), " must be a multiple of ", codec.weights, " weights.");
  }
  // Without an importance matrix, each block depends on its own weights alone.
  const auto runs = tensor.reshape({tensor.numel() / codec.weights, codec.weights});
  const auto read = [runs, type, codec, name](std::int64_t first, std::int64_t count) {
    const at::Tensor values = runs.rows(first, count).load().to(at::kFloat);
    // A block's scale is an f16. Within its range, none of the sums by which ggml chooses one overflows.
    constexpr float kLargest = 65504;
    const auto [least, most] = at::aminmax(values);
    const bool is_held = least.item<float>() >= -kLargest && most.item<float>() <= kLargest;
    if (!is_held)
      fail(ErrorKind::unsupported, in_quotes(name), " has a weight that is too large to quantise, or is no number.");
    auto bytes = at::zeros({count, codec.bytes}, at::kByte);
    const auto* from = values.const_data_ptr<float>();
    auto* to = bytes.data_ptr<std::uint8_t>();
    at::parallel_for(0, count, blocks_per_task(codec), [&](std::int64_t begin, std::int64_t end) {
      codec.quantize(type, from + begin * codec.weights, to + begin * codec.bytes, (end - begin) * codec.weights);
    });
    return bytes;
  };
  return LazyTensor::from_rows(DType::U8, {runs.shape()[0], codec.bytes}, read).bytes();
}

}  // namespace tokengraft
