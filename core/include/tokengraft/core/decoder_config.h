#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

enum class NormKind : std::uint8_t {
  rms,           ///< With no weight.
  rms_weighted,  ///< Times the stored weight.
  rms_offset,    ///< Times one plus the stored weight.
  layer,         ///< Centred, with a weight and a bias.
};

enum class PositionKind : std::uint8_t {
  none,
  learned,      ///< A table of positions, added to the tokens' rows.
  rope_halves,  ///< Coordinate i turns with i + head_dim / 2.
  rope_pairs,   ///< Coordinate 2i turns with 2i + 1.
};

enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu, relu_squared };

/// RoPE's frequencies. Waves that fit into `original_context` fewer than `low_turns` times are slowed by `factor`,
/// those that fit more than `high_turns` times are kept, and the rest are blended: Llama 3's scaling.
struct Rope {
  double theta = 10000;
  double factor = 1;
  double original_context = 0;  ///< 0 slows every wave: linear scaling.
  double low_turns = 1;
  double high_turns = 4;

  bool operator==(const Rope&) const = default;
};

/// One layer's attention pattern.
struct LayerConfig {
  std::int64_t window = 0;  ///< A query sees this many of the layer's own keys, its own included. 0 is all of them.
  /// The layer, this or a lower one, that projects a second set of keys. A query sees all of those too, in one softmax.
  std::optional<std::int64_t> shared_keys_from;
  double attention_scale = 1;
  Rope rope;
};

/// The Engram layers that a moth model comes with.
struct BuiltInEngrams {
  std::vector<std::int64_t> layers;
  std::vector<std::int64_t> orders;
  std::int64_t heads_per_order = 0;
  std::int64_t rows_per_head = 0;
  std::int64_t head_width = 0;
};

/// Where a family keeps its modules; a tensor's name adds ".weight" or ".bias". An empty name is a module that it
/// lacks.
struct ModuleNames {
  std::string prefix;  ///< Of every module but the head: "model.".
  std::string table;
  std::string positions;
  std::string final_norm;
  std::string head;
  std::string layers;  ///< The names below follow this one and the layer's index.

  std::string attention_norm;
  std::vector<std::string> qkv;  ///< {q, k, v}, {q, kv} or {qkv}.
  std::string shared_kv;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  std::string attention_output_norm;
  std::string mlp_norm;
  std::vector<std::string> mlp_input;  ///< {gate, up} for a gated MLP, else {up}.
  std::string mlp_output;
  std::string mlp_output_norm;

  bool transposed = false;          ///< The layers' matrices are stored as [in, out].
  bool prefix_stored = true;        ///< False for a checkpoint saved without its head, whose tensors lack `prefix`.
  std::vector<std::string> unused;  ///< Endings of tensors that some files hold and no pass reads.

  [[nodiscard]] std::string stored_prefix() const { return prefix_stored ? prefix : ""; }
};

/// All that tells one family's arithmetic from another's.
struct DecoderConfig {
  std::string family;
  std::int64_t vocab_size = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< Query head h reads key head h / (heads / kv_heads).
  std::int64_t head_dim = 0;
  std::int64_t context = 0;  ///< Positions are below this.
  std::vector<LayerConfig> layers;

  NormKind norm = NormKind::rms_weighted;
  double norm_epsilon = 1e-6;
  bool head_norms = false;  ///< Each head's queries and keys are normed before RoPE.
  PositionKind position = PositionKind::rope_halves;
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  double embedding_scale = 1;
  double residual_scale = 1;  ///< Of attention's and the MLP's outputs.
  double logit_cap = 0;       ///< Logits become cap * tanh(logits / cap). 0 is no cap.

  BuiltInEngrams engrams;
  ModuleNames names;

  [[nodiscard]] std::int64_t layer_count() const { return static_cast<std::int64_t>(layers.size()); }
};

/// Reads a config.json. Refuses an unknown family, and any option that changes the arithmetic and that we lack.
DecoderConfig read_decoder_config(const OrderedJson& config);

}  // namespace tokengraft
