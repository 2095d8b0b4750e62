#include <cmath>

#include "tokengraft/core/error.h"

#include "config/families.h"

namespace tokengraft {
namespace {

/// What transformers takes for a key that a config leaves out. A 0 is derived from the other sizes.
struct Defaults {
  std::int64_t vocab_size = 32000;
  std::int64_t hidden_size = 4096;
  std::int64_t intermediate_size = 11008;
  std::int64_t layers = 32;
  std::int64_t heads = 32;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t context = 2048;
};

/// `parameters` is `rope_parameters`, or the older `rope_scaling`.
Rope read_rope(const ConfigFields& fields, const ConfigFields& parameters, double theta, const DecoderConfig& config) {
  fields.require_neutral("partial_rotary_factor", 1);
  fields.require_neutral("rope_interleaved", false);
  parameters.require_neutral("partial_rotary_factor", 1);
  Rope rope{.dims = config.layers.front().attention().head_dim, .theta = parameters.positive("rope_theta", theta)};
  const std::string key = parameters.has("rope_type") ? "rope_type" : "type";
  const auto type = parameters.text(key, "default");
  if (type == "default") return rope;
  if (type != "linear" && type != "llama3") parameters.refuse(key, "default, linear, llama3");
  rope.factor = parameters.positive("factor");
  if (type == "linear") return rope;
  const std::string original = "original_max_position_embeddings";
  rope.original_context = fields.positive(original, parameters.positive(original, config.context));
  rope.low_turns = parameters.positive("low_freq_factor");
  rope.high_turns = parameters.positive("high_freq_factor");
  if (rope.high_turns <= rope.low_turns) parameters.reject("high_freq_factor", "above low_freq_factor");
  return rope;
}

/// Everything but RoPE and windows.
DecoderConfig read_shape(const ConfigFields& fields, const Defaults& defaults) {
  DecoderConfig config{.vocab_size = fields.size("vocab_size", defaults.vocab_size),
                       .hidden_size = fields.size("hidden_size", defaults.hidden_size),
                       .context = fields.size("max_position_embeddings", defaults.context),
                       .norm_epsilon = fields.positive("rms_norm_eps", 1e-6)};
  const auto heads = fields.size("num_attention_heads", defaults.heads);
  const auto head_dim = fields.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : config.hidden_size / heads);
  const AttentionConfig attention{
      .heads = heads,
      .kv_heads = fields.nullable_size("num_key_value_heads", defaults.kv_heads > 0 ? defaults.kv_heads : heads, heads),
      .head_dim = head_dim,
      .scale = 1 / std::sqrt(head_dim)};
  const MlpConfig mlp{.intermediate_size = fields.size("intermediate_size", defaults.intermediate_size)};
  config.layers.assign(fields.size("num_hidden_layers", defaults.layers, 1, ConfigFields::kMaxLayers),
                       {attention, mlp});

  config.names = {
      .prefix = "model.",
      .table = "embed_tokens",
      .final_norm = "norm",
      .head = "lm_head",
      .layers = "layers",
      .mixer_norm = "input_layernorm",
      .feed_forward_norm = "post_attention_layernorm",
      .query = "self_attn.q_proj",
      .key = "self_attn.k_proj",
      .value = "self_attn.v_proj",
      .query_norm = "self_attn.q_norm",
      .key_norm = "self_attn.k_norm",
      .attention_output = "self_attn.o_proj",
      .gate = "mlp.gate_proj",
      .up = "mlp.up_proj",
      .down = "mlp.down_proj",
      .unused = {"rotary_emb.inv_freq"},
  };
  return config;
}

DecoderConfig read_llama_like(const ConfigFields& fields, const Defaults& defaults) {
  auto config = read_shape(fields, defaults);

  const auto parameters = fields.object(fields.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const char* type : {"full_attention", "sliding_attention"}) parameters.require_neutral(type, nullptr);
  const auto rope = read_rope(fields, parameters, fields.positive("rope_theta", 10000), config);
  for (auto& layer : config.layers) {
    layer.attention().rope = rope;
    layer.mlp().activation = read_activation(fields, "hidden_act", "silu");
  }
  return config;
}

/// Which layers have a window: as `layer_types` lists them, or else by the family's `rule`.
template <class Rule>
std::vector<bool> sliding_layers(const ConfigFields& fields, std::int64_t count, const Rule& rule) {
  std::vector<bool> sliding;
  if (!fields.has("layer_types")) {
    for (std::int64_t i = 0; i < count; ++i) sliding.push_back(rule(i));
    return sliding;
  }
  for (const auto& type : fields.texts("layer_types")) {
    sliding.push_back(type == "sliding_attention");
    if (!sliding.back() && type != "full_attention") fields.refuse("layer_types", "full_attention, sliding_attention");
  }
  if (std::ssize(sliding) != count) fields.reject("layer_types", concat("a list of ", count, " types, one a layer"));
  return sliding;
}

void read_attention_bias(DecoderConfig& config, const ConfigFields& fields) {
  for (auto& layer : config.layers)
    layer.attention().qkv_bias = layer.attention().output_bias = fields.flag("attention_bias", false);
}

DecoderConfig read_qwen(const ConfigFields& fields, std::int64_t head_dim) {
  auto config = read_llama_like(
      fields,
      {.vocab_size = 151936, .intermediate_size = 22016, .kv_heads = 32, .head_dim = head_dim, .context = 32768});
  const auto window = fields.flag("use_sliding_window", false) ? fields.nullable_size("sliding_window", 4096, 0) : 0;
  const auto first = fields.size("max_window_layers", 28, 0);
  const auto sliding = sliding_layers(fields, config.layer_count(), [&](auto i) { return window > 0 && i >= first; });
  for (std::size_t i = 0; i < sliding.size(); ++i) {
    if (sliding[i] && window == 0) fields.reject("layer_types", "all full_attention while there is no sliding window");
    if (sliding[i]) config.layers[i].attention().window = window;
  }
  return config;
}

}  // namespace

DecoderConfig read_llama(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {});
  read_attention_bias(config, fields);
  for (auto& layer : config.layers) layer.mlp().bias = fields.flag("mlp_bias", false);

  return config;
}

DecoderConfig read_mistral(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.intermediate_size = 14336, .kv_heads = 8, .context = 131072});
  // With `layer_types`, transformers loads this type as Ministral, which follows them.
  const auto sliding = sliding_layers(fields, config.layer_count(), [](auto) { return true; });
  for (std::size_t i = 0; i < sliding.size(); ++i) {
    if (sliding[i]) config.layers[i].attention().window = fields.nullable_size("sliding_window", 4096, 0);
  }
  return config;
}

DecoderConfig read_qwen2(const ConfigFields& fields) {
  auto config = read_qwen(fields, 0);
  for (auto& layer : config.layers) layer.attention().qkv_bias = true;
  return config;
}

DecoderConfig read_qwen3(const ConfigFields& fields) {
  auto config = read_qwen(fields, 128);
  read_attention_bias(config, fields);
  for (auto& layer : config.layers) layer.attention().head_norms = true;

  return config;
}

DecoderConfig read_gemma3(const ConfigFields& fields) {
  fields.require_neutral("attn_logit_softcapping", nullptr);
  fields.require_neutral("use_bidirectional_attention", false);
  auto config = read_shape(fields, {.vocab_size = 262208,
                                    .hidden_size = 2304,
                                    .intermediate_size = 9216,
                                    .layers = 26,
                                    .heads = 8,
                                    .kv_heads = 4,
                                    .head_dim = 256,
                                    .context = 131072});
  read_attention_bias(config, fields);
  config.norm = NormKind::rms_offset;
  config.embedding_scale = std::sqrt(config.hidden_size);
  config.logit_cap = fields.positive("final_logit_softcapping", 0);
  config.names.mixer_output_norm = "post_attention_layernorm";
  config.names.feed_forward_norm = "pre_feedforward_layernorm";
  config.names.feed_forward_output_norm = "post_feedforward_layernorm";

  const auto by_type = fields.object("rope_parameters");
  for (const char* flat : {"rope_type", "rope_theta"}) by_type.require_neutral(flat, nullptr);
  const auto full = by_type.object("full_attention");
  const auto far = read_rope(fields, fields.has("rope_scaling") ? fields.object("rope_scaling") : full,
                             full.positive("rope_theta", fields.positive("rope_theta", 1e6)), config);
  const auto near =
      read_rope(fields, by_type.object("sliding_attention"), fields.positive("rope_local_base_freq", 1e4), config);
  const auto period = fields.size("sliding_window_pattern", 6);
  const auto sliding = sliding_layers(fields, config.layer_count(), [&](auto i) { return (i + 1) % period != 0; });
  for (std::size_t i = 0; i < sliding.size(); ++i) {
    auto& layer = config.layers[i];
    layer.mixer_norms.output = layer.feed_forward_norms.output = true;
    layer.mlp().activation = read_activation(fields, "hidden_activation", "gelu_pytorch_tanh");
    auto& attention = layer.attention();
    attention.scale = 1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256));
    attention.window = sliding[i] ? fields.size("sliding_window", 4096) : 0;
    attention.rope = sliding[i] ? near : far;
    attention.head_norms = true;
  }

  return config;
}

}  // namespace tokengraft
