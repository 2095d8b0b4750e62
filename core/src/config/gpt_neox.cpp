#include "config/llama_like.h"

namespace tokengraft {

DecoderConfig read_gpt_neox(const ConfigFields& fields) {
  const RopeDefaults rope{.share = 0.25, .theta_key = "rotary_emb_base", .share_key = "rotary_pct"};
  auto config = read_llama_like(fields, {.vocab_size = 50432,
                                         .hidden_size = 6144,
                                         .intermediate_size = 24576,
                                         .layers = 44,
                                         .heads = 64,
                                         .attention_bias = true,
                                         .rope = rope});
  config.norm = NormKind::layer;
  config.norm_epsilon = fields.positive("layer_norm_eps", 1e-5);
  for (auto& layer : config.layers) {
    layer.attention().kv_heads = layer.attention().heads;
    layer.feed_forward = MlpConfig{.intermediate_size = layer.mlp().intermediate_size,
                                   .activation = read_activation(fields, "hidden_act", "gelu"),
                                   .gated = false,
                                   .bias = true};
    layer.parallel = fields.flag("use_parallel_residual", true);
  }
  config.names = {
      .prefix = "gpt_neox.",
      .table = "embed_in",
      .final_norm = "final_layer_norm",
      .head = "lm_head",
      .stored_head = "embed_out",
      .layers = "layers",
      .mixer_norm = "input_layernorm",
      .feed_forward_norm = "post_attention_layernorm",
      .qkv = "attention.query_key_value",
      .attention_output = "attention.dense",
      .up = "mlp.dense_h_to_4h",
      .down = "mlp.dense_4h_to_h",
      .qkv_by_head = true,
      .unused = {".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq"},
  };
  return config;
}

}  // namespace tokengraft
