#include <cmath>

#include "config/families.h"

namespace tokengraft {

DecoderConfig read_moth(const ConfigFields& fields) {
  DecoderConfig config{.vocab_size = fields.size("vocab_size", 32768),
                       .hidden_size = fields.size("d_model", 640),
                       .context = fields.size("max_seq_len", 8192),
                       .norm = NormKind::rms,
                       .norm_epsilon = 0x1p-23,
                       .logit_cap = fields.positive("logit_softcap", 15)};
  const double inner = std::floor(fields.positive("ffn_mult", 4) * static_cast<double>(config.hidden_size) / 64) * 64;
  if (inner < 64 || inner > ConfigFields::kMaxSize)
    fields.reject("ffn_mult", "such that the MLP is from 64 to 2^31 wide");
  const MlpConfig mlp{
      .intermediate_size = static_cast<std::int64_t>(inner), .activation = Activation::relu_squared, .gated = false};
  const auto head_dim = fields.size("head_dim", 64);
  AttentionConfig attention{.heads = fields.size("n_heads", 10),
                            .kv_heads = fields.size("n_kv_heads", 2),
                            .head_dim = head_dim,
                            .scale = 1 / std::sqrt(head_dim),
                            .window = fields.size("swa_window", 128),
                            .rope = Rope{.dims = head_dim, .theta = fields.positive("rope_base", 10000)},
                            .norms = QueryKeyNorms::by_head};

  const auto group = fields.size("kv_group", 4);
  const auto layers = fields.size("n_layers", 16, 1, ConfigFields::kMaxLayers);
  for (std::int64_t i = 0; i < layers; ++i) {
    attention.shared_keys_from = i - i % group;
    config.layers.push_back({attention, mlp});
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
      .query = "attn.w_q",
      .key_value = "attn.w_kv_local",
      .shared_key_value = "attn.w_kv_global",
      .attention_output = "attn.w_o",
      .up = "mlp.up",
      .down = "mlp.down",
      .unused = {"cid_map"},  // Without Engram layers.
  };
  return config;
}

}  // namespace tokengraft
