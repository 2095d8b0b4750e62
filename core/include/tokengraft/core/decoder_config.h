#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// The second table of a model with per-layer embeddings.
inline constexpr const char* kPerLayerTable = "embed_tokens_per_layer";

/// Where a family keeps its modules; a tensor's name adds ".weight" or ".bias". An empty name is a module that it
/// lacks. The decoder and the GGUF writer both read a checkpoint through this table.
struct TensorNames {
  std::string prefix;         ///< Of every module but the head, as transformers names it once it is loaded: "model.".
  std::string stored_prefix;  ///< What the files have in its place.
  std::string table;
  std::string positions;
  std::string final_norm;
  std::string head;
  std::string stored_head;
  std::string head_bias;  ///< A tensor's whole name.
  std::string layers;     ///< The names below follow this one and the layer's index.

  std::string mixer_norm;
  std::string mixer_output_norm;
  std::string feed_forward_norm;
  std::string feed_forward_output_norm;
  std::string mixer_sum_norm;
  std::string feed_forward_sum_norm;

  std::string token_types;
  std::string embedding_norm;
  std::string relative_bias;
  std::string transform;  ///< Like the head, these two have no prefix.
  std::string transform_norm;

  std::string qkv;  ///< One matrix in place of the next four.
  std::string query;
  std::string key;
  std::string value;
  std::string key_value;  ///< One matrix in place of `key` and `value`.
  std::string shared_key_value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;

  std::string convolution;  ///< The parent of its in_proj, conv and out_proj.
  std::string delta_net;    ///< The parent of its modules.

  std::string gate_up;  ///< One matrix in place of the next two.
  std::string gate;
  std::string up;
  std::string down;

  std::string router;
  std::string experts;  ///< The parent of gate_up_proj and down_proj, each a stack with a matrix for each expert.
  /// Where the files hold no such stacks: the parent of the experts, and each one's gate, up and down.
  std::string experts_apart;
  std::array<std::string, 3> expert_matrices;

  bool gamma_and_beta = false;  ///< A norm's weight and bias have those names.
  bool transposed = false;      ///< The layers' matrices are stored as [in, out].
  bool qkv_by_head = false;     ///< `qkv` has each head's query, key and value side by side.
  /// As in gpt-oss, the stacks hold [in, out], and the gate's outputs alternate with those that they gate.
  bool experts_transposed = false;
  std::vector<std::string> unused;  ///< Endings of tensors that some files hold and no pass reads.
  std::vector<std::string> towers;  ///< Modules beside the text model, which text does not pass through.

  /// Of a tensor or a module.
  [[nodiscard]] bool is_in_tower(const std::string& name) const {
    return std::ranges::any_of(towers, [&](const std::string& tower) {
      return name.starts_with(tower + '.') || name.starts_with("model." + tower + '.');
    });
  }

  bool operator==(const TensorNames&) const = default;
};

enum class NormKind : std::uint8_t {
  rms,           ///< With no weight.
  rms_weighted,  ///< Times the stored weight.
  rms_offset,    ///< Times one plus the stored weight.
  layer,         ///< Centred, with a weight and a bias.
  layer_unbiased,
};

enum class Activation : std::uint8_t { silu, gelu, gelu_tanh, relu, relu_squared };

enum class RopeLayout : std::uint8_t {
  halves,  ///< Coordinate i turns with i + dims / 2.
  pairs,   ///< Coordinate 2i turns with 2i + 1.
};

/// How a model reads texts that are longer than `Rope::original_context`. Turns are those of a wave within that
/// context.
enum class RopeScaling : std::uint8_t {
  linear,  ///< Every wave is slowed by `factor`.
  llama3,  ///< Those below `low_turns` are, those above `high_turns` are kept, and the rest are blended by their turns.
  yarn,    ///< The same, blended by their index.
  longrope,  ///< Each has a factor of its own, and another in a longer text.
  dynamic,   ///< Theta grows with a longer text.
};

/// Rotary positions.
struct Rope {
  std::int64_t dims = 0;  ///< The first coordinates of a head, which turn.
  double theta = 10000;
  RopeLayout layout = RopeLayout::halves;
  RopeScaling scaling = RopeScaling::linear;
  double factor = 1;
  std::int64_t original_context = 0;
  double low_turns = 1;
  double high_turns = 4;
  bool whole_bounds = true;  ///< YaRN's blend starts and ends at a whole index.
  std::vector<double> short_factors;
  std::vector<double> long_factors;
  double magnitude = 1;          ///< Of the coordinates that turn.
  std::int64_t still_waves = 0;  ///< So many of the slowest do not turn.

  bool operator==(const Rope&) const = default;
};

/// What is normed before RoPE.
enum class QueryKeyNorms : std::uint8_t { none, by_head, whole };

struct AttentionConfig {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< Query head h reads key head h / (heads / kv_heads).
  std::int64_t head_dim = 0;
  double scale = 1;         ///< Of the scores.
  std::int64_t window = 0;  ///< A query sees this many of the layer's own keys, its own included. 0 is all of them.
  std::optional<Rope> rope;
  /// The layer, this or a lower one, that projects a second set of keys. A query sees all of those too, in one softmax.
  std::optional<std::int64_t> shared_keys_from;
  /// A lower layer with the same sizes, window and RoPE, whose keys and values this one reads in place of its own.
  std::optional<std::int64_t> borrows_keys_from;
  QueryKeyNorms norms = QueryKeyNorms::none;
  bool value_norm = false;       ///< By head, with no weight.
  bool values_are_keys = false;  ///< Both come from one projection.
  bool gated = false;            ///< Each head's query is followed by as many numbers, whose sigmoid scales its result.
  bool sinks = false;            ///< Each head has a stored score for looking at nothing.
  double score_cap = 0;          ///< As `DecoderConfig::logit_cap`.
  double query_growth = 0;       ///< A query is scaled by 1 + this * ln(1 + position div `rope->original_context`).
  bool qkv_bias = false;
  bool output_bias = false;
  bool causal = true;  ///< If not, a query sees later keys too, and its window reaches as far to both sides.

  bool operator==(const AttentionConfig&) const = default;
};

/// With b, c and x from one projection: output(c * convolve(b * x)), causally and each channel alone.
struct ConvolutionConfig {
  std::int64_t taps = 0;
  bool bias = false;

  bool operator==(const ConvolutionConfig&) const = default;
};

/// Each value head keeps a matrix that maps keys to values. At each token it fades, and is corrected towards the new
/// pair.
struct DeltaNetConfig {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;  ///< Value head h reads key head h / (value_heads / key_heads).
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;
  std::int64_t taps = 0;                     ///< Of the convolution over queries, keys and values.
  Activation activation = Activation::silu;  ///< After it.

  bool operator==(const DeltaNetConfig&) const = default;
};

struct MlpConfig {
  std::int64_t intermediate_size = 0;
  Activation activation = Activation::silu;
  bool gated = true;  ///< down(activation(gate x) * up x), or else down(activation(up x)).
  bool bias = false;

  bool operator==(const MlpConfig&) const = default;
};

/// Gated MLPs, of which a router picks a few for each token.
struct ExpertsConfig {
  std::int64_t experts = 0;
  std::int64_t chosen = 0;
  std::int64_t intermediate_size = 0;
  Activation activation = Activation::silu;
  bool normalized = true;  ///< The softmax is over the chosen experts, and not over all.
  bool bias = false;       ///< In the router and in the experts.
  double limit = 0;        ///< If not 0, gpt-oss's gate stands in for the activation: see `activate_limited`.

  bool operator==(const ExpertsConfig&) const = default;
};

/// Where a mixer or a feed-forward has its norms.
struct NormPlaces {
  bool input = true;
  bool output = false;  ///< Before the result joins the residual stream.
  bool sum = false;     ///< After it has.

  bool operator==(const NormPlaces&) const = default;
};

/// A mixer, which lets tokens see each other, then a feed-forward, which takes each alone.
struct LayerConfig {
  std::variant<AttentionConfig, ConvolutionConfig, DeltaNetConfig> mixer;
  std::variant<MlpConfig, ExpertsConfig> feed_forward;
  NormPlaces mixer_norms;
  NormPlaces feed_forward_norms;
  bool parallel = false;  ///< The feed-forward reads the layer's input, and not the mixer's result.
  bool scaled = false;    ///< The layer's result is multiplied by a stored number.

  /// Null for another mixer.
  [[nodiscard]] const AttentionConfig* if_attention() const { return std::get_if<AttentionConfig>(&mixer); }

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

/// What an encoder has beside its layers. It also norms its embeddings, and its head starts with a transform: a dense
/// layer, an activation and a norm.
struct EncoderConfig {
  std::int64_t token_types = 0;  ///< Rows of their table. A single text has the first type throughout.
  /// Positions count on from this id, and a token with this id has it as its position.
  std::optional<std::int64_t> padding_id;
  std::int64_t relative_buckets = 0;  ///< Rows of a table with each head's bias for the distance to a key.
  Activation head_activation = Activation::gelu;
  bool transform_bias = true;
  bool head_bias = true;

  bool operator==(const EncoderConfig&) const = default;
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
  double logit_scale = 1;     ///< Before the cap.
  /// If not 0, each token gives each layer this many numbers, from a second table, which gate a last step of the layer.
  std::int64_t layer_input_size = 0;

  BuiltInEngrams engrams;
  std::optional<EncoderConfig> encoder;
  bool has_head = true;  ///< Without one it gives hidden states alone.
  TensorNames names;

  [[nodiscard]] std::int64_t layer_count() const { return static_cast<std::int64_t>(layers.size()); }

  /// The nearest layer, this or a lower one, from which the layers can run without the keys of those below.
  [[nodiscard]] std::int64_t start_of_group(std::int64_t layer) const;

  /// Whether a text that grows from `before` to `after` tokens gets other angles at all its positions.
  [[nodiscard]] bool switches_rope(std::int64_t before, std::int64_t after) const;

  /// Throws, saying that `what` needs a model that predicts the next token, unless this is one.
  void require_next_token(const char* what) const;

  bool operator==(const DecoderConfig&) const = default;
};

/// Reads a config.json. Refuses an unknown family, and any option that changes the arithmetic and that we lack.
DecoderConfig read_decoder_config(const OrderedJson& config);

/// Whether it names a family of encoders that we run.
bool is_encoder_family(const OrderedJson& config);

/// Whether the config ties its head: as it says, or else as its family does. Nothing for a family that we do not run.
std::optional<bool> family_ties_head(const OrderedJson& config);

/// The first setting in which two configs differ, as "layer 3's window". An exporter compares a model with what its
/// file would give, so that a setting that it does not carry is refused.
std::optional<std::string> first_difference(const DecoderConfig& a, const DecoderConfig& b);

}  // namespace tokengraft
