#include <cmath>

#include "text/families/families.h"

namespace tokengraft {

DecoderConfig read_moth(const ConfigFields& fields) {
  DecoderConfig config;
  config.vocab_size = fields.size("vocab_size", 32768);
  config.width = fields.size("d_model", 640);
  const double mlp_width = std::floor(fields.positive("ffn_mult", 4) * static_cast<double>(config.width) / 64) * 64;
  if (mlp_width < 64 || mlp_width > ConfigFields::kMaxSize)
    fields.reject("ffn_mult", "such that the MLP is from 64 to 2^31 wide");
  config.mlp_width = static_cast<std::int64_t>(mlp_width);
  config.heads = fields.size("n_heads", 10);
  config.kv_heads = fields.size("n_kv_heads", 2);
  config.head_dim = fields.size("head_dim", 64);
  config.context = fields.size("max_seq_len", 8192);
  config.norm = NormKind::rms;
  config.norm_epsilon = 0x1p-23;
  config.head_norms = true;
  config.activation = Activation::relu_squared;
  config.logit_cap = fields.positive("logit_softcap", 15);

  const auto group = fields.size("kv_group", 4);
  const auto layers = fields.size("n_layers", 16, 1, ConfigFields::kMaxLayers);
  for (std::int64_t i = 0; i < layers; ++i) {
    config.layers.push_back({.window = fields.size("swa_window", 128),
                             .shared_keys_from = i - i % group,
                             .attention_scale = 1 / std::sqrt(config.head_dim),
                             .rope = {.theta = fields.positive("rope_base", 10000)}});
  }

  config.engrams = {.layers = fields.sizes("engram_layers", {}, 0, layers - 1),
                    .orders = fields.sizes("engram_orders", {2, 3}, 1, 64),
                    .heads_per_order = fields.size("engram_heads", 8),
                    .rows_per_head = fields.size("engram_rows_per_head", 262144),
                    .head_width = fields.size("engram_head_dim", 64)};

  config.names = {
      .table = "embed",
      .head = "head",
      .layers = "blocks",
      .qkv = {"attn.w_q", "attn.w_kv_local"},
      .shared_kv = "attn.w_kv_global",
      .attention_output = "attn.w_o",
      .mlp_input = {"mlp.up"},
      .mlp_output = "mlp.down",
      .unused = {"cid_map"},  // Without Engram layers.
  };
  return config;
}

}  // namespace tokengraft
