#include <cmath>

#include "tokengraft/core/error.h"

#include "config/families.h"
#include "config/rope_fields.h"

namespace tokengraft {
namespace {

/// Where a family's config has BERT's sizes.
struct SizeKeys {
  const char* width = "hidden_size";
  const char* heads = "num_attention_heads";
  const char* inner = "intermediate_size";
  const char* activation = "hidden_act";
};

/// One layer, as BERT has it, and all but the names.
DecoderConfig read_bert_like(const ConfigFields& fields, std::int64_t vocab_size, const SizeKeys& keys = {}) {
  for (const char* key : {"is_decoder", "add_cross_attention"}) fields.require_neutral(key, false);
  fields.require_neutral("position_embedding_type", "absolute");
  DecoderConfig config{.vocab_size = fields.size("vocab_size", vocab_size),
                       .hidden_size = fields.size(keys.width, 768),
                       .context = fields.size("max_position_embeddings", 512),
                       .norm = NormKind::layer,
                       .norm_epsilon = fields.positive("layer_norm_eps", 1e-12),
                       .learned_positions = true,
                       .encoder = EncoderConfig()};
  const auto heads = fields.size(keys.heads, 12);
  if (config.hidden_size % heads != 0) fields.reject(keys.heads, concat("a divisor of ", keys.width));
  const auto head_dim = config.hidden_size / heads;
  const NormPlaces after_sum{.input = false, .sum = true};
  config.layers.push_back({AttentionConfig{.heads = heads,
                                           .kv_heads = heads,
                                           .head_dim = head_dim,
                                           .scale = 1 / std::sqrt(head_dim),
                                           .qkv_bias = true,
                                           .output_bias = true,
                                           .causal = false},
                           MlpConfig{.intermediate_size = fields.size(keys.inner, 3072),
                                     .activation = read_activation(fields, keys.activation, "gelu"),
                                     .gated = false,
                                     .bias = true},
                           after_sum, after_sum});
  return config;
}

void repeat_layer(DecoderConfig& config, const ConfigFields& fields, const char* key, std::int64_t fallback) {
  config.layers = std::vector(fields.size(key, fallback, 1, ConfigFields::kMaxLayers), config.layers.front());
}

TensorNames bert_names(const char* prefix, const std::string& head, const char* transform, const char* transform_norm) {
  TensorNames names{.prefix = prefix,
                    .table = "embeddings.word_embeddings",
                    .positions = "embeddings.position_embeddings",
                    .head = head + ".decoder",
                    .head_bias = head + ".bias",
                    .layers = "encoder.layer",
                    .mixer_sum_norm = "attention.output.LayerNorm",
                    .feed_forward_sum_norm = "output.LayerNorm",
                    .token_types = "embeddings.token_type_embeddings",
                    .embedding_norm = "embeddings.LayerNorm",
                    .transform = head + transform,
                    .transform_norm = head + transform_norm,
                    .query = "attention.self.query",
                    .key = "attention.self.key",
                    .value = "attention.self.value",
                    .attention_output = "attention.output.dense",
                    .up = "intermediate.dense",
                    .down = "output.dense"};
  allow_encoder_extras(names);
  return names;
}

DecoderConfig read_roberta_like(const ConfigFields& fields, const char* prefix, std::int64_t vocab_size,
                                std::int64_t padding_id) {
  auto config = read_bert_like(fields, vocab_size);
  repeat_layer(config, fields, "num_hidden_layers", 12);
  config.encoder->padding_id = padding_id;
  config.context -= padding_id + 1;
  if (config.context < 1) fields.reject("max_position_embeddings", "above pad_token_id plus 1");
  config.names = bert_names(prefix, "lm_head", ".dense", ".layer_norm");
  return config;
}

}  // namespace

void allow_encoder_extras(TensorNames& names) {
  names.towers = {"pooler",     names.prefix + "pooler", "classifier", "pre_classifier",
                  "qa_outputs", "cls.seq_relationship"};
  names.unused = {"embeddings.position_ids", "embeddings.token_type_ids", "rotary_emb.inv_freq", names.head_bias};
}

DecoderConfig read_bert(const ConfigFields& fields) {
  auto config = read_bert_like(fields, 30522);
  repeat_layer(config, fields, "num_hidden_layers", 12);
  config.encoder = {.token_types = fields.size("type_vocab_size", 2),
                    .head_activation = config.layers[0].mlp().activation};
  config.names = bert_names("bert.", "cls.predictions", ".transform.dense", ".transform.LayerNorm");
  return config;
}

DecoderConfig read_roberta(const ConfigFields& fields) {
  auto config = read_roberta_like(fields, "roberta.", fields.is("model_type", "roberta") ? 50265 : 30522,
                                  fields.size("pad_token_id", 1, 0));
  config.encoder->token_types = fields.size("type_vocab_size", 2);
  return config;
}

DecoderConfig read_mpnet(const ConfigFields& fields) {
  auto config = read_roberta_like(fields, "mpnet.", 30527, 1);  // transformers pads with 1, whatever the config says.
  config.encoder->relative_buckets = fields.size("relative_attention_num_buckets", 32, 32);
  auto& names = config.names;
  names.relative_bias = "encoder.relative_attention_bias";
  names.query = "attention.attn.q";
  names.key = "attention.attn.k";
  names.value = "attention.attn.v";
  names.attention_output = "attention.attn.o";
  names.mixer_sum_norm = "attention.LayerNorm";
  return config;
}

DecoderConfig read_distilbert(const ConfigFields& fields) {
  auto config = read_bert_like(fields, 30522, {"dim", "n_heads", "hidden_dim", "activation"});
  repeat_layer(config, fields, "n_layers", 6);
  config.norm_epsilon = 1e-12;
  config.encoder->head_activation = config.layers[0].mlp().activation;
  config.names = {.prefix = "distilbert.",
                  .table = "embeddings.word_embeddings",
                  .positions = "embeddings.position_embeddings",
                  .head = "vocab_projector",
                  .head_bias = "vocab_projector.bias",
                  .layers = "transformer.layer",
                  .mixer_sum_norm = "sa_layer_norm",
                  .feed_forward_sum_norm = "output_layer_norm",
                  .embedding_norm = "embeddings.LayerNorm",
                  .transform = "vocab_transform",
                  .transform_norm = "vocab_layer_norm",
                  .query = "attention.q_lin",
                  .key = "attention.k_lin",
                  .value = "attention.v_lin",
                  .attention_output = "attention.out_lin",
                  .up = "ffn.lin1",
                  .down = "ffn.lin2"};
  allow_encoder_extras(config.names);
  return config;
}

DecoderConfig read_modernbert(const ConfigFields& fields) {
  auto config = read_bert_like(fields, 50368, {.activation = "hidden_activation"});
  config.context = fields.size("max_position_embeddings", 8192);
  config.norm = fields.flag("norm_bias", false) ? NormKind::layer : NormKind::layer_unbiased;
  config.norm_epsilon = fields.positive("norm_eps", 1e-5);
  config.learned_positions = false;
  config.encoder = {.head_activation = read_activation(fields, "classifier_activation", "gelu"),
                    .transform_bias = fields.flag("classifier_bias", false),
                    .head_bias = fields.flag("decoder_bias", true)};
  auto& first = config.layers.front();
  first.attention().qkv_bias = first.attention().output_bias = fields.flag("attention_bias", false);
  first.feed_forward =
      MlpConfig{fields.size("intermediate_size", 1152), first.mlp().activation, true, fields.flag("mlp_bias", false)};
  first.mixer_norms = first.feed_forward_norms = {};
  repeat_layer(config, fields, "num_hidden_layers", 22);
  config.layers.front().mixer_norms.input = false;

  fields.require_neutral("rope_scaling", nullptr);
  const auto types = fields.texts("layer_types");
  if (!types.empty() && types.size() != config.layers.size()) fields.reject("layer_types", "one for each layer");
  for (std::int64_t i = 0; i < config.layer_count(); ++i) {
    const bool local =
        types.empty() ? i % fields.size("global_attn_every_n_layers", 3) != 0 : types[i] == "sliding_attention";
    if (!types.empty() && !local && types[i] != "full_attention")
      fields.refuse("layer_types", "full_attention, sliding_attention");
    auto& attention = config.layers[i].attention();
    attention.window = local ? fields.size("local_attention", 128) / 2 + 1 : 0;
    attention.rope =
        read_rope(fields, rope_parameters(fields, local), attention.head_dim, config.context,
                  {.theta = local ? 1e4 : 16e4, .theta_key = local ? "local_rope_theta" : "global_rope_theta"});
  }
  config.names = {.prefix = "model.",
                  .table = "embeddings.tok_embeddings",
                  .final_norm = "final_norm",
                  .head = "decoder",
                  .head_bias = "decoder.bias",
                  .layers = "layers",
                  .mixer_norm = "attn_norm",
                  .feed_forward_norm = "mlp_norm",
                  .embedding_norm = "embeddings.norm",
                  .transform = "head.dense",
                  .transform_norm = "head.norm",
                  .qkv = "attn.Wqkv",
                  .attention_output = "attn.Wo",
                  .gate_up = "mlp.Wi",
                  .down = "mlp.Wo"};
  allow_encoder_extras(config.names);
  return config;
}

}  // namespace tokengraft
