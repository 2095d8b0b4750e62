#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tokengraft/core/json.h"
#include "tokengraft/core/tensor_names.h"

namespace tokengraft {

enum class NormKind : std::uint8_t {
  rms,           ///< With no weight.
  rms_weighted,  ///< Times the stored weight.
  rms_offset,    ///< Times one plus the stored weight.
  layer,         ///< Centred, with a weight and a bias.
};

enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu, relu_squared };

enum class RopeLayout : std::uint8_t {
  halves,  ///< Coordinate i turns with i + dims / 2.
  pairs,   ///< Coordinate 2i turns with 2i + 1.
};

/// Rotary positions. Waves that fit into `original_context` fewer than `low_turns` times are slowed by `factor`,
/// those that fit more than `high_turns` times are kept, and the rest are blended: Llama 3's scaling.
struct Rope {
  std::int64_t dims = 0;  ///< The coordinates of a head that turn.
  double theta = 10000;
  RopeLayout layout = RopeLayout::halves;
  double factor = 1;
  double original_context = 0;  ///< 0 slows every wave: linear scaling.
  double low_turns = 1;
  double high_turns = 4;

  bool operator==(const Rope&) const = default;
};

struct AttentionConfig {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< Query head h reads key head h / (heads / kv_heads).
  std::int64_t head_dim = 0;
  double scale = 1;         ///< Of the scores.
  std::int64_t window = 0;  ///< A query sees this many of the layer's own keys, its own included. 0 is all of them.
  std::optional<Rope> rope;
  /// The layer, this or a lower one, that projects a second set of keys. A query sees all of those too, in one softmax.
  std::optional<std::int64_t> shared_keys_from;
  bool head_norms = false;  ///< Each head's queries and keys are normed before RoPE.
  bool qkv_bias = false;
  bool output_bias = false;

  bool operator==(const AttentionConfig&) const = default;
};

struct MlpConfig {
  std::int64_t intermediate_size = 0;
  Activation activation = Activation::silu;
  bool gated = true;  ///< down(activation(gate x) * up x), or else down(activation(up x)).
  bool bias = false;

  bool operator==(const MlpConfig&) const = default;
};

/// Where a mixer or a feed-forward has its norms.
struct NormPlaces {
  bool input = true;
  bool output = false;  ///< Before the result joins the residual stream.

  bool operator==(const NormPlaces&) const = default;
};

/// A mixer, which lets tokens see each other, then a feed-forward, which takes each alone.
struct LayerConfig {
  std::variant<AttentionConfig> mixer;
  std::variant<MlpConfig> feed_forward;
  NormPlaces mixer_norms;
  NormPlaces feed_forward_norms;

  /// Each throws unless the layer has that kind.
  [[nodiscard]] AttentionConfig& attention() { return std::get<AttentionConfig>(mixer); }
  [[nodiscard]] const AttentionConfig& attention() const { return std::get<AttentionConfig>(mixer); }
  [[nodiscard]] MlpConfig& mlp() { return std::get<MlpConfig>(feed_forward); }
  [[nodiscard]] const MlpConfig& mlp() const { return std::get<MlpConfig>(feed_forward); }

  bool operator==(const LayerConfig&) const = default;
};

/// The Engram layers that a moth model comes with.
struct BuiltInEngrams {
  std::vector<std::int64_t> layers;
  std::vector<std::int64_t> orders;
  std::int64_t heads_per_order = 0;
  std::int64_t rows_per_head = 0;
  std::int64_t head_width = 0;

  bool operator==(const BuiltInEngrams&) const = default;
};

/// All that tells one family's arithmetic from another's.
struct DecoderConfig {
  std::string family;
  std::int64_t vocab_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t context = 0;  ///< Positions are below this.
  std::vector<LayerConfig> layers;

  NormKind norm = NormKind::rms_weighted;
  double norm_epsilon = 1e-6;
  bool learned_positions = false;  ///< A table of positions is added to the tokens' rows.
  bool tied_head = false;
  double embedding_scale = 1;
  double residual_scale = 1;  ///< Of each mixer's and feed-forward's output.
  double logit_cap = 0;       ///< Logits become cap * tanh(logits / cap). 0 is no cap.

  BuiltInEngrams engrams;
  TensorNames names;

  [[nodiscard]] std::int64_t layer_count() const { return static_cast<std::int64_t>(layers.size()); }

  /// The nearest layer, this or a lower one, from which the layers can run without the keys of those below.
  [[nodiscard]] std::int64_t start_of_group(std::int64_t layer) const;

  bool operator==(const DecoderConfig&) const = default;
};

/// Reads a config.json. Refuses an unknown family, and any option that changes the arithmetic and that we lack.
DecoderConfig read_decoder_config(const OrderedJson& config);

/// Whether the config's family ties its head where the config does not say. Nothing for a family that we do not run.
std::optional<bool> ties_head_by_default(const OrderedJson& config);

/// The first setting in which two configs differ, as "layer 3's window". An exporter compares a model with what its
/// file would give, so that a setting that it does not carry is refused.
std::optional<std::string> first_difference(const DecoderConfig& a, const DecoderConfig& b);

}  // namespace tokengraft
