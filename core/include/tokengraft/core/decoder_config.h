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
