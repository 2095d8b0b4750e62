#pragma once

#include <string>

#include "tokengraft/core/decoder_config.h"

namespace tokengraft {

/// What llama.cpp's program for a family does, where families differ.
struct GgufArchitecture {
  std::string name;
  bool turns_pairs = false;  ///< Its RoPE turns adjacent coordinates.
  bool partial_rope = false;
  bool rope_divisors = false;  ///< It reads a number to slow each wave by.
  bool longrope = false;
  bool own_head_dim = true;  ///< Heads need not add up to the hidden size.
  bool qkv_bias = false;     ///< It adds such biases, where the file has them.
  bool output_bias = false;
  bool mlp_bias = false;
  bool fuses_qkv = false;  ///< Its files have queries, keys and values in one tensor.
  bool windows = false;
  bool needs_head = false;   ///< It takes no table in the head's place.
  bool takes_head = true;    ///< If not, it refuses a file that has one.
  bool takes_dense = false;  ///< Two matrices may follow its pooling.

  [[nodiscard]] bool is(std::string_view other) const { return name == other; }
};

/// In place of a family's name, for the gemma3_text that sees both ways.
inline constexpr const char* kEmbeddingGemma = "EmbeddingGemma";

/// Refuses a model that llama.cpp would run otherwise, and names the setting.
GgufArchitecture gguf_architecture(const DecoderConfig& model);

/// The architecture of that name in a file, with the first family that is written under it. Nothing for one that we
/// do not run.
std::optional<std::pair<std::string, GgufArchitecture>> find_gguf_architecture(std::string_view name);

/// Whether llama.cpp scales the scores by the width over the heads, and not by a head's size.
bool scales_by_width(const GgufArchitecture& architecture, std::int64_t layers);

/// The first layer's attention with a window, or else without one; if there is no such, the first of any kind.
const AttentionConfig& attention_of(const DecoderConfig& model, bool sliding = false);

/// What llama.cpp multiplies a layer's scores by. The queries' weights make up the difference.
double llama_cpp_scale(const GgufArchitecture& architecture, const DecoderConfig& model,
                       const AttentionConfig& attention);

/// Whether a layer has a window, or is recurrent.
bool is_short_sighted(const LayerConfig& layer);

/// llama.cpp takes all layers for short-sighted but each so many'th. In ModernBERT, the first is one of those.
std::int64_t full_attention_period(const DecoderConfig& model);

}  // namespace tokengraft
