#include <algorithm>

#include "config/llama_like.h"

namespace tokengraft {
namespace {

std::int64_t intermediate_size_of(const ConfigFields& fields) {
  const auto stated = fields.size("block_ff_dim", fields.size("intermediate_size", 12288));
  if (!fields.flag("block_auto_adjust_ff_dim", true)) return stated;
  const auto gated = 2 * stated / 3;
  const double multiplier = fields.nullable_positive("block_ffn_dim_multiplier", 1);
  if (multiplier == 0) return gated;
  if (multiplier > 1024) fields.reject("block_ffn_dim_multiplier", "at most 1024");
  const auto step = fields.size("block_multiple_of", 256);
  return (static_cast<std::int64_t>(multiplier * static_cast<double>(gated)) + step - 1) / step * step;
}

}  // namespace

DecoderConfig read_lfm2(const ConfigFields& fields) {
  auto config = read_llama_like(
      fields,
      {.vocab_size = 65536, .hidden_size = 2560, .kv_heads = 8, .context = 128000, .rope = RopeDefaults{.theta = 1e6}});
  fields.require_neutral("block_use_swiglu", true);
  config.norm_epsilon = fields.positive("norm_eps", 1e-5);
  const auto listed = fields.sizes("full_attn_idxs", {}, 0, ConfigFields::kMaxLayers);
  const auto convolves = layers_of_type(fields, config, "conv", [&](auto i) {
    return fields.has("full_attn_idxs") && std::ranges::count(listed, i) == 0;
  });
  for (std::size_t i = 0; i < convolves.size(); ++i) {
    auto& layer = config.layers[i];
    layer.feed_forward = MlpConfig{.intermediate_size = intermediate_size_of(fields)};
    layer.attention().norms = QueryKeyNorms::by_head;
    if (convolves[i])
      layer.mixer = ConvolutionConfig{.taps = fields.size("conv_L_cache", 3), .bias = fields.flag("conv_bias", false)};
  }
  auto& names = config.names;
  names.final_norm = "embedding_norm";
  names.mixer_norm = "operator_norm";
  names.feed_forward_norm = "ffn_norm";
  names.query_norm = "self_attn.q_layernorm";
  names.key_norm = "self_attn.k_layernorm";
  names.attention_output = "self_attn.out_proj";
  names.convolution = "conv";
  names.gate = "feed_forward.w1";
  names.up = "feed_forward.w3";
  names.down = "feed_forward.w2";
  return config;
}

}  // namespace tokengraft
