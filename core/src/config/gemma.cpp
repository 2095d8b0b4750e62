#include <charconv>
#include <cmath>

#include "tokengraft/core/error.h"

#include "config/llama_like.h"

namespace tokengraft {
namespace {

/// Without windows. The later ones keep their RoPE by the type of layer.
DecoderConfig read_gemma(const ConfigFields& fields, Defaults defaults) {
  defaults.hidden_size = 2304;
  defaults.intermediate_size = 9216;
  defaults.heads = 8;
  defaults.kv_heads = 4;
  defaults.head_dim = 256;
  defaults.attention_bias = false;
  auto config = read_llama_like(fields, defaults);
  config.norm = NormKind::rms_offset;
  config.embedding_scale = std::sqrt(config.hidden_size);
  config.logit_cap = fields.positive("final_logit_softcapping", 0);
  for (auto& layer : config.layers) {
    layer.mixer_norms.output = layer.feed_forward_norms.output = true;
    layer.mlp().activation = read_activation(fields, "hidden_activation", "gelu_pytorch_tanh");
    layer.attention().scale = 1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256));
  }
  config.names.mixer_output_norm = "post_attention_layernorm";
  config.names.feed_forward_norm = "pre_feedforward_layernorm";
  config.names.feed_forward_output_norm = "post_feedforward_layernorm";
  return config;
}

/// transformers 5 lists them by layer. The first files give them once, for full attention.
void read_own_head_sizes(const ConfigFields& fields, DecoderConfig& config) {
  if (!fields.has("per_layer_config")) {
    for (auto& layer : config.layers) {
      auto& attention = layer.attention();
      if (attention.window > 0) continue;
      attention.head_dim = fields.size("global_head_dim", 512);
      if (fields.flag("attention_k_eq_v", false))
        attention.kv_heads = fields.size("num_global_key_value_heads", attention.kv_heads);
    }
    return;
  }
  const auto by_layer = fields.object("per_layer_config");
  for (const auto& key : by_layer.keys()) {
    std::int64_t index = -1;
    const auto* const end = std::from_chars(key.data(), key.data() + key.size(), index).ptr;
    if (end != key.data() + key.size() || index < 0 || index >= config.layer_count())
      fields.reject("per_layer_config", "an object whose keys are layers");
    const auto own = by_layer.object(key);
    for (const auto& setting : own.keys()) {
      if (setting != "head_dim" && setting != "num_key_value_heads")
        by_layer.refuse(key, "head_dim, num_key_value_heads");
    }
    auto& attention = config.layers[index].attention();
    attention.head_dim = own.size("head_dim", attention.head_dim);
    attention.kv_heads = own.size("num_key_value_heads", attention.kv_heads);
  }
}

/// Each of the last layers reads the keys of the last layer of its type that has any.
void read_borrowed_keys(const ConfigFields& fields, DecoderConfig& config) {
  const std::string key = "num_kv_shared_layers";
  const auto first = config.layer_count() - fields.size(key, 0, 0, config.layer_count() - 1);
  for (auto i = first; i < config.layer_count(); ++i) {
    auto& attention = config.layers[i].attention();
    for (std::int64_t lower = 0; lower < first; ++lower) {
      if (config.layers[lower].attention().window == attention.window) attention.borrows_keys_from = lower;
    }
    if (!attention.borrows_keys_from) fields.reject(key, "such that a layer of each type has keys");
    const auto& lender = config.layers[*attention.borrows_keys_from].attention();
    if (lender.head_dim != attention.head_dim || lender.kv_heads != attention.kv_heads)
      fields.reject("per_layer_config", "the same for layers that share keys");
    if (fields.flag("use_double_wide_mlp", false)) config.layers[i].mlp().intermediate_size *= 2;
    for (const auto& name : {config.names.key, config.names.value, config.names.key_norm})
      config.names.unused.push_back(concat('.', i, '.', name, ".weight"));
  }
}

}  // namespace

DecoderConfig read_gemma2(const ConfigFields& fields) {
  fields.require_neutral("use_bidirectional_attention", false);
  auto config = read_gemma(fields, {.vocab_size = 256000, .layers = 26, .context = 8192});
  config.logit_cap = fields.nullable_positive("final_logit_softcapping", 30);
  set_windows(fields, config, fields.size("sliding_window", 4096), [](auto i) { return i % 2 == 0; });
  for (auto& layer : config.layers)
    layer.attention().score_cap = fields.nullable_positive("attn_logit_softcapping", 50);
  return config;
}

DecoderConfig read_gemma3(const ConfigFields& fields) {
  fields.require_neutral("attn_logit_softcapping", nullptr);
  auto config = read_gemma(fields, {.vocab_size = 262208, .layers = 26, .context = 131072, .rope = std::nullopt});
  const auto period = fields.size("sliding_window_pattern", 6);
  auto window = fields.size("sliding_window", 4096);
  if (fields.flag("use_bidirectional_attention", false)) {  // EmbeddingGemma
    fields.require_neutral("is_causal", nullptr);           // With it, transformers' window reaches one token further.
    see_both_ways(config, {.head_bias = false});
    config.has_head = false;
    window = window / 2 + 1;  // The config's spans both sides.
  }
  set_windows(fields, config, window, [&](auto i) { return (i + 1) % period != 0; });
  for (auto& layer : config.layers) {
    auto& attention = layer.attention();
    const bool sliding = attention.window > 0;
    attention.norms = QueryKeyNorms::by_head;
    attention.rope =
        read_rope(fields, rope_parameters(fields, sliding), attention.head_dim, config.context,
                  sliding ? RopeDefaults{.theta_key = "rope_local_base_freq"} : RopeDefaults{.theta = 1e6});
  }
  return config;
}

DecoderConfig read_gemma4(const ConfigFields& fields) {
  fields.require_neutral("use_bidirectional_attention", "vision");
  fields.require_neutral("enable_moe_block", false);
  fields.require_neutral("rope_scaling", nullptr);
  auto config = read_gemma(fields, {.vocab_size = 262144, .layers = 30, .context = 131072, .rope = std::nullopt});
  config.norm = NormKind::rms_weighted;
  config.layer_input_size = fields.size("hidden_size_per_layer_input", 256, 0);
  if (config.layer_input_size > 0 && fields.size("vocab_size_per_layer_input", 262144) != config.vocab_size)
    fields.refuse("vocab_size_per_layer_input", "that of vocab_size");
  set_windows(fields, config, fields.size("sliding_window", 512), [](auto i) { return (i + 1) % 6 != 0; });
  config.layers.back().attention().window = 0;
  read_own_head_sizes(fields, config);
  for (auto& layer : config.layers) {
    auto& attention = layer.attention();
    const bool sliding = attention.window > 0;
    layer.scaled = attention.value_norm = true;
    attention.scale = 1;
    attention.norms = QueryKeyNorms::by_head;
    attention.values_are_keys = !sliding && fields.flag("attention_k_eq_v", false);
    attention.rope = read_rope(fields, rope_parameters(fields, sliding), attention.head_dim, config.context);
    if (!sliding && !fields.has("rope_parameters"))
      attention.rope = Rope{
          .dims = attention.head_dim, .theta = 1e6, .still_waves = attention.head_dim / 2 - attention.head_dim / 8};
  }
  read_borrowed_keys(fields, config);
  return config;
}

}  // namespace tokengraft
