#include <cmath>

#include "text/families/families.h"

namespace tokengraft {

DecoderConfig read_gpt2(const ConfigFields& fields) {
  fields.require_neutral("add_cross_attention", false);
  DecoderConfig config;
  config.vocab_size = fields.size("vocab_size", 50257);
  config.width = fields.size("hidden_size", fields.size("n_embd", 768));
  config.mlp_width = fields.size("n_inner", 4 * config.width);
  config.heads = config.kv_heads = fields.size("num_attention_heads", fields.size("n_head", 12));
  if (config.width % config.heads != 0) fields.reject("n_head", "a divisor of n_embd");
  config.head_dim = config.width / config.heads;
  config.context = fields.size("max_position_embeddings", fields.size("n_positions", 1024));
  config.norm = NormKind::layer;
  config.norm_epsilon = fields.positive("layer_norm_epsilon", 1e-5);
  config.position = PositionKind::learned;
  config.activation = read_activation(fields, "activation_function", "gelu_new");
  config.qkv_bias = config.attention_output_bias = config.mlp_bias = true;
  config.tied_head = fields.flag("tie_word_embeddings", true);

  const auto layers =
      fields.size(fields.has("num_hidden_layers") ? "num_hidden_layers" : "n_layer", 12, 1, ConfigFields::kMaxLayers);
  const double scale = fields.flag("scale_attn_weights", true) ? 1 / std::sqrt(config.head_dim) : 1;
  const bool by_depth = fields.flag("scale_attn_by_inverse_layer_idx", false);
  for (int depth = 1; depth <= layers; ++depth)
    config.layers.push_back({.attention_scale = by_depth ? scale / depth : scale});

  config.names = {
      .prefix = "transformer.",
      .table = "wte",
      .positions = "wpe",
      .final_norm = "ln_f",
      .head = "lm_head",
      .layers = "h",
      .attention_norm = "ln_1",
      .qkv = {"attn.c_attn"},
      .attention_output = "attn.c_proj",
      .mlp_norm = "ln_2",
      .mlp_input = {"mlp.c_fc"},
      .mlp_output = "mlp.c_proj",
      .transposed = true,
      .unused = {".attn.bias", ".attn.masked_bias"},
  };
  return config;
}

}  // namespace tokengraft
