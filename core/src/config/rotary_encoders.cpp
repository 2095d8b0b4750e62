// Encoders that have Llama's attention and its names, but see both ways.

#include <algorithm>

#include "tokengraft/core/error.h"

#include "config/llama_like.h"

namespace tokengraft {
namespace {

/// BERT's order of norms and its embeddings, with RoPE in place of learned positions.
DecoderConfig read_rotary_bert(const ConfigFields& fields, const Defaults& defaults, std::int64_t token_types) {
  auto config = read_llama_like(fields, defaults);
  config.norm = NormKind::layer;
  config.norm_epsilon = fields.positive("layer_norm_eps", defaults.norm_epsilon);
  for (auto& layer : config.layers) {
    layer.attention().kv_heads = layer.attention().heads;
    layer.mixer_norms = layer.feed_forward_norms = {.input = false, .sum = true};
  }
  see_both_ways(config, {.token_types = fields.size("type_vocab_size", token_types)});
  auto& names = config.names;
  names.table = "embeddings.word_embeddings";
  names.token_types = "embeddings.token_type_embeddings";
  names.embedding_norm = "embeddings.LayerNorm";
  names.final_norm = names.mixer_norm = names.feed_forward_norm = "";
  names.mixer_sum_norm = "post_attention_layernorm";
  names.feed_forward_sum_norm = "post_mlp_layernorm";
  return config;
}

void name_masked_head(TensorNames& names, const char* prefix, const std::string& head, const char* transform) {
  names.prefix = prefix;
  names.head = head + ".decoder";
  names.head_bias = head + ".bias";
  names.transform = concat(head, transform, ".dense");
  names.transform_norm = concat(head, transform, ".layer_norm");
  allow_encoder_extras(names);
}

/// The model's original code reads `key`, and transformers reads `twin`. They must compute the same.
void require_agreement(const ConfigFields& fields, const char* key, const char* twin, const OrderedJson& value) {
  if (!fields.has(key) || fields.is(key, value)) return;
  fields.refuse(key, concat(dump_json(value), ", as transformers reads ", twin, " in its place"));
}

/// The options of Nomic's own code, which transformers ignores. rotary_scaling_factor may stay: published configs have
/// it, and it changes nothing within the length that the model was trained on.
void require_plain_nomic(const ConfigFields& fields, const DecoderConfig& config) {
  for (const char* key : {"causal", "prenorm", "parallel_block", "use_rms_norm", "qkv_proj_bias", "mlp_fc1_bias",
                          "mlp_fc2_bias", "rotary_emb_interleaved"})
    fields.require_neutral(key, false);
  fields.require_neutral("rotary_emb_fraction", 1);
  fields.require_neutral("rotary_emb_scale_base", nullptr);
  const auto& layer = config.layers.front();
  require_agreement(fields, "n_embd", "hidden_size", config.hidden_size);
  require_agreement(fields, "n_layer", "num_hidden_layers", config.layer_count());
  require_agreement(fields, "n_head", "num_attention_heads", layer.attention().heads);
  require_agreement(fields, "n_inner", "intermediate_size", layer.mlp().intermediate_size);
  require_agreement(fields, "layer_norm_epsilon", "layer_norm_eps", config.norm_epsilon);
  require_agreement(fields, "activation_function", "hidden_act",
                    layer.mlp().activation == Activation::gelu ? "geglu" : "swiglu");
  require_agreement(fields, "rotary_emb_base", "rope_parameters", layer.attention().rope->theta);
}

}  // namespace

DecoderConfig read_nomic_bert(const ConfigFields& fields) {
  if (fields.size("moe_every_n_layers", 0, 0) > 0)
    fields.refuse("moe_every_n_layers", "Nomic BERT without experts. Nomic Embed v2 needs code of its own");
  auto config = read_rotary_bert(fields,
                                 {.vocab_size = 30528,
                                  .hidden_size = 768,
                                  .intermediate_size = 3072,
                                  .layers = 12,
                                  .heads = 12,
                                  .norm_epsilon = 1e-12,
                                  .rope = RopeDefaults{.theta = 1000}},
                                 2);
  require_plain_nomic(fields, config);
  // Its folders ask for texts as long as this, past the length that it was trained on.
  config.context = std::max(config.context, fields.size("n_positions", 0, 0));
  config.encoder->head_activation = config.layers.front().mlp().activation;
  name_masked_head(config.names, "nomic_bert.", "cls.predictions", ".transform");
  return config;
}

DecoderConfig read_jina_v3(const ConfigFields& fields) {
  auto config = read_rotary_bert(fields,
                                 {.vocab_size = 250002,
                                  .hidden_size = 1024,
                                  .intermediate_size = 4096,
                                  .layers = 24,
                                  .heads = 16,
                                  .context = 8194,
                                  .norm_epsilon = 1e-5,
                                  .rope = RopeDefaults{.theta = 20000}},
                                 1);
  require_agreement(fields, "rotary_emb_base", "rope_parameters", config.layers.front().attention().rope->theta);
  for (auto& layer : config.layers) {
    layer.attention().qkv_bias = layer.attention().output_bias = layer.mlp().bias = true;
    layer.mlp().gated = false;
    layer.mlp().activation = read_activation(fields, "hidden_act", "gelu");
  }
  config.names.gate = "";
  config.names.up = "mlp.fc1";
  config.names.down = "mlp.fc2";
  name_masked_head(config.names, "roberta.", "lm_head", "");
  return config;
}

DecoderConfig read_eurobert(const ConfigFields& fields) {
  fields.require_neutral("is_decoder", false);
  auto config = read_llama_like(fields, {.vocab_size = 128256,
                                         .hidden_size = 768,
                                         .intermediate_size = 3072,
                                         .layers = 12,
                                         .heads = 12,
                                         .context = 8192,
                                         .norm_epsilon = 1e-5,
                                         .attention_bias = false});
  const bool bias = fields.flag("mlp_bias", false);
  for (auto& layer : config.layers) layer.mlp().bias = bias;
  see_both_ways(config, {.head_bias = bias});
  config.names.head_bias = "lm_head.bias";
  allow_encoder_extras(config.names);
  config.names.towers.emplace_back("dense");  // Of its classifier.
  return config;
}

}  // namespace tokengraft
