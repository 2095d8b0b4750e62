#include <cmath>

#include "config/families.h"

namespace tokengraft {

DecoderConfig read_gpt2(const ConfigFields& fields) {
  fields.require_neutral("add_cross_attention", false);
  DecoderConfig config{.vocab_size = fields.size("vocab_size", 50257),
                       .hidden_size = fields.size("hidden_size", fields.size("n_embd", 768)),
                       .context = fields.size("max_position_embeddings", fields.size("n_positions", 1024)),
                       .norm = NormKind::layer,
                       .norm_epsilon = fields.positive("layer_norm_epsilon", 1e-5),
                       .learned_positions = true};
  const auto heads = fields.size("num_attention_heads", fields.size("n_head", 12));
  if (config.hidden_size % heads != 0) fields.reject("n_head", "a divisor of n_embd");
  AttentionConfig attention{
      .heads = heads, .kv_heads = heads, .head_dim = config.hidden_size / heads, .qkv_bias = true, .output_bias = true};
  const MlpConfig mlp{.intermediate_size = fields.size("n_inner", 4 * config.hidden_size),
                      .activation = read_activation(fields, "activation_function", "gelu_new"),
                      .gated = false,
                      .bias = true};

  const auto layers =
      fields.size(fields.has("num_hidden_layers") ? "num_hidden_layers" : "n_layer", 12, 1, ConfigFields::kMaxLayers);
  const double scale = fields.flag("scale_attn_weights", true) ? 1 / std::sqrt(attention.head_dim) : 1;
  const bool by_depth = fields.flag("scale_attn_by_inverse_layer_idx", false);
  for (int depth = 1; depth <= layers; ++depth) {
    attention.scale = by_depth ? scale / depth : scale;
    config.layers.push_back({attention, mlp});
  }

  config.names = {
      .prefix = "transformer.",
      .table = "wte",
      .positions = "wpe",
      .final_norm = "ln_f",
      .head = "lm_head",
      .layers = "h",
      .mixer_norm = "ln_1",
      .feed_forward_norm = "ln_2",
      .qkv = "attn.c_attn",
      .attention_output = "attn.c_proj",
      .up = "mlp.c_fc",
      .down = "mlp.c_proj",
      .transposed = true,
      .unused = {".attn.bias", ".attn.masked_bias"},
  };

  return config;
}

}  // namespace tokengraft
