#include "config/llama_like.h"

#include <cmath>

#include "tokengraft/core/error.h"

namespace tokengraft {

DecoderConfig read_llama_like(const ConfigFields& fields, const Defaults& defaults) {
  DecoderConfig config{.vocab_size = fields.size("vocab_size", defaults.vocab_size),
                       .hidden_size = fields.size("hidden_size", defaults.hidden_size),
                       .context = fields.size("max_position_embeddings", defaults.context),
                       .norm_epsilon = fields.positive("rms_norm_eps", defaults.norm_epsilon)};
  const auto heads = fields.size("num_attention_heads", defaults.heads);
  const auto head_dim = fields.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : config.hidden_size / heads);
  const bool bias = defaults.attention_bias && fields.flag("attention_bias", *defaults.attention_bias);
  AttentionConfig attention{
      .heads = heads,
      .kv_heads = fields.nullable_size("num_key_value_heads", defaults.kv_heads > 0 ? defaults.kv_heads : heads, heads),
      .head_dim = head_dim,
      .scale = 1 / std::sqrt(head_dim),
      .qkv_bias = bias,
      .output_bias = bias};
  if (defaults.rope)
    attention.rope = read_rope(fields, rope_parameters(fields), head_dim, config.context, *defaults.rope);
  const MlpConfig mlp{.intermediate_size = fields.size("intermediate_size", defaults.intermediate_size),
                      .activation = read_activation(fields, "hidden_act", "silu")};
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

void see_both_ways(DecoderConfig& config, const EncoderConfig& encoder) {
  config.encoder = encoder;
  for (auto& layer : config.layers) layer.attention().causal = false;
}

std::vector<bool> layers_of_type(const ConfigFields& fields, const DecoderConfig& config, const std::string& other,
                                 const LayerRule& rule) {
  std::vector<bool> found;
  const auto count = config.layer_count();
  if (!fields.has("layer_types")) {
    for (std::int64_t i = 0; i < count; ++i) found.push_back(rule(i));
    return found;
  }
  for (const auto& type : fields.texts("layer_types")) {
    found.push_back(type == other);
    if (!found.back() && type != "full_attention" && type != "attention")
      fields.refuse("layer_types", "full_attention, " + other);
  }
  if (std::ssize(found) != count) fields.reject("layer_types", concat("a list of ", count, " types, one a layer"));
  return found;
}

void set_windows(const ConfigFields& fields, DecoderConfig& config, std::int64_t window, const LayerRule& rule) {
  const auto sliding = layers_of_type(fields, config, "sliding_attention", rule);
  for (std::size_t i = 0; i < sliding.size(); ++i) {
    if (sliding[i] && window == 0) fields.reject("layer_types", "all full_attention while there is no sliding window");
    if (sliding[i]) config.layers[i].attention().window = window;
  }
}

void read_common_window(const ConfigFields& fields, DecoderConfig& config, std::int64_t fallback) {
  const auto window =
      fallback > 0 || fields.has("sliding_window") ? fields.nullable_size("sliding_window", fallback, 0) : 0;
  for (auto& layer : config.layers) layer.attention().window = window;
}

}  // namespace tokengraft
