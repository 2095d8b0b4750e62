// Llama, and the families that differ from it in a few settings.

#include <algorithm>

#include "config/llama_like.h"

namespace tokengraft {
namespace {

void read_mlp_bias(const ConfigFields& fields, DecoderConfig& config) {
  for (auto& layer : config.layers) layer.mlp().bias = fields.flag("mlp_bias", false);
}

void fuse_gate_and_up(TensorNames& names, const char* name) {
  names.gate_up = name;
  names.gate = names.up = "";
}

DecoderConfig read_olmo(const ConfigFields& fields, std::optional<RopeDefaults> rope) {
  auto config = read_llama_like(
      fields, {.vocab_size = 50304, .norm_epsilon = 1e-5, .attention_bias = false, .rope = std::move(rope)});
  for (auto& layer : config.layers) {
    layer.attention().norms = QueryKeyNorms::whole;
    layer.mixer_norms = layer.feed_forward_norms = {.input = false, .output = true};
  }
  config.names.mixer_norm = config.names.feed_forward_norm = "";
  config.names.mixer_output_norm = "post_attention_layernorm";
  config.names.feed_forward_output_norm = "post_feedforward_layernorm";
  return config;
}

}  // namespace

DecoderConfig read_llama(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.attention_bias = false});
  read_mlp_bias(fields, config);
  return config;
}

DecoderConfig read_mistral(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.intermediate_size = 14336, .kv_heads = 8, .context = 131072});
  // With `layer_types`, transformers loads this type as Ministral, which follows them.
  if (const auto window = fields.nullable_size("sliding_window", 4096, 0); window > 0)
    set_windows(fields, config, window, [](auto) { return true; });
  return config;
}

DecoderConfig read_ministral3(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 131072,
                                         .intermediate_size = 14336,
                                         .layers = 34,
                                         .kv_heads = 8,
                                         .head_dim = 128,
                                         .context = 262144,
                                         .norm_epsilon = 1e-5});
  read_common_window(fields, config);
  const auto parameters = rope_parameters(fields);
  const std::string key = "llama_4_scaling_beta";
  const double growth = parameters.is(key, 0) ? 0 : parameters.positive(key);
  for (auto& layer : config.layers) {
    auto& attention = layer.attention();
    attention.query_growth = growth;
    if (growth > 0)
      attention.rope->original_context =
          parameters.size("original_max_position_embeddings", attention.rope->original_context);
  }
  return config;
}

DecoderConfig read_phi3(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 32064,
                                         .hidden_size = 3072,
                                         .intermediate_size = 8192,
                                         .context = 4096,
                                         .norm_epsilon = 1e-5,
                                         .rope = RopeDefaults{.share = 1}});
  // Its own default would win over the one among the RoPE parameters.
  if (config.layers[0].attention().rope->scaling == RopeScaling::longrope)
    (void)fields.positive("original_max_position_embeddings");
  read_common_window(fields, config);
  config.names.qkv = "self_attn.qkv_proj";
  config.names.query = config.names.key = config.names.value = "";
  fuse_gate_and_up(config.names, "mlp.gate_up_proj");
  return config;
}

DecoderConfig read_smollm3(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 128256,
                                         .hidden_size = 2048,
                                         .layers = 36,
                                         .heads = 16,
                                         .kv_heads = 4,
                                         .context = 32768,
                                         .attention_bias = false,
                                         .rope = RopeDefaults{.theta = 2e6}});
  read_mlp_bias(fields, config);
  // Despite its name, the list has a 1 for each layer with RoPE.
  const auto listed =
      fields.has("no_rope_layers") ? fields.numbers("no_rope_layers", config.layer_count(), 0) : std::vector<double>();
  const auto interval = fields.size("no_rope_layer_interval", 4);
  for (std::int64_t i = 0; i < config.layer_count(); ++i) {
    if (listed.empty() ? (i + 1) % interval == 0 : listed[i] == 0) config.layers[i].attention().rope.reset();
  }
  const bool windowed = fields.flag("use_sliding_window", false) && fields.has("sliding_window");
  set_windows(fields, config, windowed ? fields.size("sliding_window", 0) : 0,
              [&](auto i) { return windowed && !config.layers[i].attention().rope; });
  return config;
}

DecoderConfig read_olmo2(const ConfigFields& fields) { return read_olmo(fields, RopeDefaults()); }

DecoderConfig read_olmo3(const ConfigFields& fields) {
  auto config = read_olmo(fields, std::nullopt);
  set_windows(fields, config, fields.size("sliding_window", 4096), [](auto i) { return (i + 1) % 4 != 0; });
  for (auto& layer : config.layers) {
    auto& attention = layer.attention();
    attention.rope = read_rope(fields, rope_parameters(fields, attention.window > 0), attention.head_dim,
                               config.context, {.theta = 5e5});
  }
  return config;
}

DecoderConfig read_granite(const ConfigFields& fields) {
  auto config = read_llama(fields);
  config.embedding_scale = fields.positive("embedding_multiplier", 1);
  config.residual_scale = fields.positive("residual_multiplier", 1);
  config.logit_scale = 1 / fields.positive("logits_scaling", 1);
  for (auto& layer : config.layers) layer.attention().scale = fields.positive("attention_multiplier", 1);
  return config;
}

DecoderConfig read_granite4(const ConfigFields& fields) {
  if (!fields.is("num_local_experts", 0)) fields.refuse("num_local_experts", "0");
  const auto types = fields.texts("layer_types");
  if (types.empty() ||
      !std::ranges::all_of(types, [](const auto& type) { return type == "attention" || type == "full_attention"; }))
    fields.refuse("layer_types", "attention in every layer");
  auto config = read_granite(fields);
  for (auto& layer : config.layers) {
    if (!fields.is("position_embedding_type", "rope")) layer.attention().rope.reset();
    layer.mlp().intermediate_size = fields.size("shared_intermediate_size", 1024);
    layer.mlp().bias = false;
  }
  fuse_gate_and_up(config.names, "shared_mlp.input_linear");
  config.names.down = "shared_mlp.output_linear";
  return config;
}

DecoderConfig read_glm(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 151552,
                                         .intermediate_size = 13696,
                                         .layers = 40,
                                         .kv_heads = 2,
                                         .head_dim = 128,
                                         .context = 131072,
                                         .norm_epsilon = 1.5625e-7,
                                         .attention_bias = true,
                                         .rope = RopeDefaults{.share = 0.5}});
  for (auto& layer : config.layers) {
    layer.attention().rope->layout = RopeLayout::pairs;
    layer.attention().output_bias = false;
  }
  fuse_gate_and_up(config.names, "mlp.gate_up_proj");
  return config;
}

DecoderConfig read_glm4(const ConfigFields& fields) {
  auto config = read_glm(fields);
  for (auto& layer : config.layers) layer.mixer_norms.output = layer.feed_forward_norms.output = true;
  config.names.mixer_output_norm = "post_self_attn_layernorm";
  config.names.feed_forward_output_norm = "post_mlp_layernorm";
  return config;
}

}  // namespace tokengraft
