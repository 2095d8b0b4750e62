#include <algorithm>

#include "config/llama_like.h"

namespace tokengraft {
namespace {

/// transformers takes either name for the count.
ExpertsConfig read_experts(const ConfigFields& fields, const MlpConfig& mlp, std::int64_t experts,
                           std::int64_t chosen) {
  const auto count = fields.size("num_local_experts", fields.size("num_experts", experts), 1, 1 << 16);
  return {.experts = count,
          .chosen = fields.size("num_experts_per_tok", chosen, 1, count),
          .intermediate_size = mlp.intermediate_size,
          .activation = mlp.activation};
}

}  // namespace

DecoderConfig read_mixtral(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.intermediate_size = 14336,
                                         .kv_heads = 8,
                                         .context = 131072,
                                         .norm_epsilon = 1e-5,
                                         .rope = RopeDefaults{.theta = 1e6}});
  read_common_window(fields, config);
  for (auto& layer : config.layers) layer.feed_forward = read_experts(fields, layer.mlp(), 8, 2);
  config.names.router = "block_sparse_moe.gate";
  config.names.experts = "mlp.experts";
  config.names.experts_apart = "block_sparse_moe.experts";
  config.names.expert_matrices = {"w1", "w3", "w2"};
  return config;
}

DecoderConfig read_qwen3_moe(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 151936,
                                         .hidden_size = 2048,
                                         .intermediate_size = 6144,
                                         .layers = 24,
                                         .kv_heads = 4,
                                         .context = 32768,
                                         .attention_bias = false});
  if (fields.flag("use_sliding_window", false)) read_common_window(fields, config, 4096);
  auto experts = read_experts(fields, config.layers[0].mlp(), 128, 8);
  experts.intermediate_size = fields.size("moe_intermediate_size", 768);
  experts.normalized = fields.flag("norm_topk_prob", false);
  const auto dense = fields.sizes("mlp_only_layers", {}, 0, ConfigFields::kMaxLayers);
  const auto step = fields.size("decoder_sparse_step", 1);
  for (std::int64_t i = 0; i < config.layer_count(); ++i) {
    config.layers[i].attention().norms = QueryKeyNorms::by_head;
    if ((i + 1) % step == 0 && std::ranges::count(dense, i) == 0) config.layers[i].feed_forward = experts;
  }
  config.names.router = "mlp.gate";
  config.names.experts = config.names.experts_apart = "mlp.experts";
  config.names.expert_matrices = {"gate_proj", "up_proj", "down_proj"};
  return config;
}

DecoderConfig read_gpt_oss(const ConfigFields& fields) {
  constexpr double kLimit = 7;
  fields.require_neutral("swiglu_limit", kLimit);  // transformers has no other.
  if (rope_parameters(fields).keys().empty()) fields.reject("rope_parameters", "given, or else rope_scaling");
  auto config = read_llama_like(fields, {.vocab_size = 201088,
                                         .hidden_size = 2880,
                                         .intermediate_size = 2880,
                                         .layers = 36,
                                         .heads = 64,
                                         .kv_heads = 8,
                                         .head_dim = 64,
                                         .context = 131072,
                                         .norm_epsilon = 1e-5,
                                         .attention_bias = true,
                                         .rope = RopeDefaults{.theta = 1.5e5}});
  set_windows(fields, config, fields.size("sliding_window", 128), [](auto i) { return i % 2 == 0; });
  auto experts = read_experts(fields, {.intermediate_size = config.layers[0].mlp().intermediate_size}, 128, 4);
  experts.bias = true;
  experts.limit = kLimit;
  for (auto& layer : config.layers) {
    layer.attention().sinks = true;
    layer.feed_forward = experts;
  }
  config.names.router = "mlp.router";
  config.names.experts = "mlp.experts";
  config.names.experts_transposed = true;
  return config;
}

}  // namespace tokengraft
