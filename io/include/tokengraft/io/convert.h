#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Casts the floating-point tensors as they are read, and says so in the config. A value that `dtype` cannot hold
/// is then an error. The scales and maps of quantised weights keep their type.
Checkpoint with_dtype(Checkpoint checkpoint, DType dtype);

/// A checkpoint in FP8 or MXFP4 as a plain one, whose weights are widened as they are read: FP8's to `dtype`, and
/// MXFP4's to bf16, which holds them exactly. Any other is returned as it is.
Checkpoint dequantized(Checkpoint checkpoint, DType dtype = DType::BF16);

/// llama-quantize's names for its mixes of block types.
enum class GgufQuantization : std::uint8_t { none, q8_0, q6_k, q5_k_m, q4_k_m, q4_0 };

/// By those names, in any letter case. "q8" and "q4" are q8_0 and q4_0.
std::optional<GgufQuantization> find_gguf_quantization(std::string_view name);

struct ConvertOptions {
  std::optional<DType> dtype;
  /// "safetensors", "pt" or "gguf". By default as the target's ending says, else safetensors.
  std::optional<std::string> format;
  WriteOptions write;
  GgufQuantization quantization = GgufQuantization::none;
};

/// Writes a model folder, or one flat file if `target` ends in ".safetensors", ".pt", ".pth" or ".bin".
/// GGUF is always one file.
void convert(const Checkpoint& checkpoint, const std::filesystem::path& target, const ConvertOptions& options = {});

}  // namespace tokengraft
