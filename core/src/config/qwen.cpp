#include "config/llama_like.h"

namespace tokengraft {
namespace {

DecoderConfig read_qwen(const ConfigFields& fields, std::int64_t head_dim, std::optional<bool> attention_bias) {
  auto config = read_llama_like(fields, {.vocab_size = 151936,
                                         .intermediate_size = 22016,
                                         .kv_heads = 32,
                                         .head_dim = head_dim,
                                         .context = 32768,
                                         .attention_bias = attention_bias});
  const auto window = fields.flag("use_sliding_window", false) ? fields.nullable_size("sliding_window", 4096, 0) : 0;
  const auto first = fields.size("max_window_layers", 28, 0);
  set_windows(fields, config, window, [&](auto i) { return window > 0 && i >= first; });
  return config;
}

}  // namespace

DecoderConfig read_qwen2(const ConfigFields& fields) {
  auto config = read_qwen(fields, 0, std::nullopt);
  for (auto& layer : config.layers) layer.attention().qkv_bias = true;
  return config;
}

DecoderConfig read_qwen3(const ConfigFields& fields) {
  auto config = read_qwen(fields, 128, false);
  for (auto& layer : config.layers) layer.attention().norms = QueryKeyNorms::by_head;
  return config;
}

// Its RoPE has three axes, which text advances together, so that it is the ordinary one.
DecoderConfig read_qwen35(const ConfigFields& fields) {
  auto config = read_llama_like(fields, {.vocab_size = 248320,
                                         .intermediate_size = 12288,
                                         .heads = 16,
                                         .kv_heads = 4,
                                         .head_dim = 256,
                                         .context = 32768,
                                         .attention_bias = false,
                                         .rope = RopeDefaults{.share = 0.25}});
  fields.require_neutral("attn_output_gate", true);
  const DeltaNetConfig delta_net{.key_heads = fields.size("linear_num_key_heads", 16),
                                 .value_heads = fields.size("linear_num_value_heads", 32),
                                 .key_dim = fields.size("linear_key_head_dim", 128),
                                 .value_dim = fields.size("linear_value_head_dim", 128),
                                 .taps = fields.size("linear_conv_kernel_dim", 4),
                                 .activation = config.layers[0].mlp().activation};
  if (delta_net.value_heads % delta_net.key_heads != 0)
    fields.reject("linear_num_value_heads", "a multiple of linear_num_key_heads");
  if (delta_net.value_heads * std::max(delta_net.key_dim, delta_net.value_dim) > ConfigFields::kMaxSize)
    fields.reject("linear_num_value_heads", "such that the heads are under 2^31 wide");
  const auto interval = fields.size("full_attention_interval", 4);
  const auto linear =
      layers_of_type(fields, config, "linear_attention", [&](auto i) { return (i + 1) % interval != 0; });
  for (std::size_t i = 0; i < linear.size(); ++i) {
    auto& layer = config.layers[i];
    layer.attention().norms = QueryKeyNorms::by_head;
    layer.attention().gated = true;
    if (linear[i]) layer.mixer = delta_net;
  }
  config.norm = NormKind::rms_offset;
  config.names.delta_net = "linear_attn";
  config.names.towers = {"mtp", "visual"};
  return config;
}

}  // namespace tokengraft
