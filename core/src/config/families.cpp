#include "config/families.h"

#include <algorithm>
#include <map>

#include "tokengraft/core/config_checks.h"
#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/error.h"

#include "config/known_own_code.h"

namespace tokengraft {
namespace {

/// The entry that `key` names.
template <class Entry>
Entry choose(const std::map<std::string, Entry>& entries, const ConfigFields& fields, const std::string& key,
             const std::string& fallback) {
  if (const auto found = entries.find(fields.text(key, fallback)); found != entries.end()) return found->second;
  std::string known;
  for (const auto& [name, entry] : entries) known += (known.empty() ? "" : ", ") + name;
  fields.refuse(key, known);
}

void require_sound(const AttentionConfig& attention) {
  if (attention.heads % attention.kv_heads != 0) {
    fail(ErrorKind::damaged, "The model's config has ", attention.heads, " attention heads, which its ",
         attention.kv_heads, " key heads do not divide.");
  }
  if (attention.rope && (attention.rope->dims % 2 != 0 || attention.rope->dims == 0)) {
    fail(ErrorKind::damaged, "The model's config turns ", attention.rope->dims,
         " coordinates of a head, but RoPE needs an even size above zero.");
  }
  if (attention.heads * attention.head_dim > ConfigFields::kMaxSize) {
    fail(ErrorKind::limit, "The model's config has ", attention.heads, " heads of size ", attention.head_dim,
         ": too many.");
  }
}

struct Family {
  DecoderConfig (*read)(const ConfigFields&);
  bool ties_head = false;  ///< Where the config does not say.
  bool is_encoder = false;
};

const std::map<std::string, Family>& families();

/// The text model inside a larger one. transformers reads it as `type` whatever it calls itself, unless that is empty.
DecoderConfig read_inner(const ConfigFields& fields, const std::string& type) {
  const auto text = fields.object("text_config");
  static const std::map<std::string, Family> mistrals = {
      {"ministral", {read_mistral}}, {"ministral3", {read_ministral3}}, {"mistral", {read_mistral}}};
  auto config = (type.empty() ? choose(mistrals, text, "model_type", "mistral") : families().at(type)).read(text);
  text.require_neutral("is_causal", true);
  config.family = type.empty() ? text.text("model_type", "mistral") : type;
  config.names.prefix = "model.language_model.";
  config.names.towers = {"audio_tower",           "embed_audio",  "embed_vision", "mtp",
                         "multi_modal_projector", "vision_tower", "visual"};
  return config;
}

DecoderConfig read_whole_gemma3(const ConfigFields& fields) {
  fields.object("text_config").require_neutral("final_logit_softcapping", nullptr);  // The whole model would skip it.
  fields.object("text_config").require_neutral("use_bidirectional_attention", false);
  return read_inner(fields, "gemma3_text");
}

const std::map<std::string, Family>& families() {
  static const std::map<std::string, Family> all = {
      {"bert", {read_bert, true, true}},
      {"blzt_plain", {read_plain_blzt}},
      {"camembert", {read_roberta, true, true}},
      {"distilbert", {read_distilbert, true, true}},
      {"eurobert", {read_eurobert, false, true}},
      {"gemma2", {read_gemma2, true}},
      {"gemma3", {read_whole_gemma3, true}},
      {"gemma3_text", {read_gemma3, true}},
      {"gemma4", {[](const ConfigFields& fields) { return read_inner(fields, "gemma4_text"); }, true}},
      {"gemma4_text", {read_gemma4, true}},
      {"glm", {read_glm}},
      {"glm4", {read_glm4}},
      {"gpt2", {read_gpt2, true}},
      {"gpt_neox", {read_gpt_neox}},
      {"gpt_oss", {read_gpt_oss}},
      {"granite", {read_granite}},
      {"granitemoehybrid", {read_granite4}},
      {"jina_embeddings_v3", {read_jina_v3, true, true}},
      {"lfm2", {read_lfm2, true}},
      {"llama", {read_llama}},
      {"ministral", {read_mistral}},
      {"ministral3", {read_ministral3}},
      {"mistral", {read_mistral}},
      {"mistral3", {[](const ConfigFields& fields) { return read_inner(fields, ""); }, true}},
      {"mixtral", {read_mixtral}},
      {"modernbert", {read_modernbert, true, true}},
      {"moth", {read_moth}},
      {"mpnet", {read_mpnet, true, true}},
      {"nomic_bert", {read_nomic_bert, true, true}},
      {"olmo2", {read_olmo2}},
      {"olmo3", {read_olmo3}},
      {"phi3", {read_phi3}},
      {"qwen2", {read_qwen2}},
      {"qwen3", {read_qwen3}},
      {"qwen3_5", {[](const ConfigFields& fields) { return read_inner(fields, "qwen3_5_text"); }}},
      {"qwen3_5_text", {read_qwen35}},
      {"qwen3_moe", {read_qwen3_moe}},
      {"roberta", {read_roberta, true, true}},
      {"smollm3", {read_smollm3, true}},
      {"xlm-roberta", {read_roberta, true, true}},
  };
  return all;
}

const Family* find_family(const OrderedJson& config) {
  const auto type = config.contains("model_type") ? config["model_type"] : OrderedJson();
  const auto found = families().find(type.is_string() ? type.get<std::string>() : "");
  return found == families().end() ? nullptr : &found->second;
}

/// LFM2's first configs have a key of their own, which wins.
const char* tie_key(const ConfigFields& fields) {
  return fields.is("model_type", "lfm2") && fields.has("tie_embedding") ? "tie_embedding" : "tie_word_embeddings";
}

/// A config that stretches RoPE need not say again how far that reaches, and dynamic scaling fits any length.
std::int64_t context_of(const Rope& rope) {
  if (rope.scaling == RopeScaling::dynamic) return ConfigFields::kMaxSize;
  const double stretched =
      rope.scaling == RopeScaling::yarn ? rope.factor * static_cast<double>(rope.original_context) : 0;
  return static_cast<std::int64_t>(std::min<double>(stretched, ConfigFields::kMaxSize));
}

/// moth names no type, and leaves out what is at its default.
std::string unnamed_type(const ConfigFields& fields) {
  const bool moth =
      fields.has("d_model") || fields.has("kv_group") || fields.has("swa_window") || fields.has("engram_layers");
  return moth ? "moth" : "";
}

}  // namespace

Activation read_activation(const ConfigFields& fields, const std::string& key, const std::string& fallback) {
  static const std::map<std::string, Activation> activations = {
      {"silu", Activation::silu},           {"swish", Activation::silu},
      {"gelu", Activation::gelu},           {"gelu_new", Activation::gelu_tanh},
      {"gelu_fast", Activation::gelu_tanh}, {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"relu", Activation::relu},           {"relu2", Activation::relu_squared},
  };
  return choose(activations, fields, key, fallback);
}

DecoderConfig read_decoder_config(const OrderedJson& config) {
  const ConfigFields fields(config);
  refuse_known_own_code(config);
  const auto family = choose(families(), fields, "model_type", unnamed_type(fields));
  if (const auto own = own_model_class(config)) {
    fail(ErrorKind::unsupported, "The model's config names code of its own in auto_map, ", in_quotes(*own),
         ", which tokengraft cannot run. It may compute something other than transformers' ",
         fields.text("model_type", ""), " does. If you know that it does not, pass `stock_architecture`.");
  }
  auto result = family.read(fields);
  if (result.family.empty()) result.family = fields.text("model_type", unnamed_type(fields));
  result.tied_head = fields.flag(tie_key(fields), family.ties_head);
  result.names.stored_prefix = result.names.prefix;
  if (result.names.stored_head.empty()) result.names.stored_head = result.names.head;
  if (fields.has("quantization_config") && !has_widenable_weights(config))
    fields.refuse("quantization_config", "weights in f32, f16, bf16, FP8 or MXFP4, and compressed-tensors' INT8");
  fields.require_neutral("is_causal", !result.encoder);
  for (const auto& layer : result.layers) {
    const auto* attention = layer.if_attention();
    if (attention != nullptr) require_sound(*attention);
    if (attention != nullptr && attention->rope)
      result.context = std::max(result.context, context_of(*attention->rope));
  }
  return result;
}

std::int64_t DecoderConfig::start_of_group(std::int64_t layer) const {
  for (auto upper = layer_count() - 1; upper >= layer; --upper) {
    if (const auto* attention = layers[upper].if_attention())
      layer =
          std::min({layer, attention->shared_keys_from.value_or(upper), attention->borrows_keys_from.value_or(upper)});
  }
  return layer;
}

bool DecoderConfig::switches_rope(std::int64_t before, std::int64_t after) const {
  return std::ranges::any_of(layers, [&](const LayerConfig& layer) {
    const auto* attention = layer.if_attention();
    return attention != nullptr && attention->rope && attention->rope->scaling == RopeScaling::longrope &&
           before <= attention->rope->original_context && attention->rope->original_context < after;
  });
}

void DecoderConfig::require_next_token(const char* what) const {
  if (encoder)
    fail(ErrorKind::unsupported, what, " needs a model that predicts the next token, but ", family,
         " is an encoder. 'embed' and 'forward' run it.");
}

bool is_encoder_family(const OrderedJson& config) {
  const auto* family = find_family(config);
  const ConfigFields fields(config);
  return family != nullptr && (family->is_encoder || (fields.is("model_type", "gemma3_text") &&
                                                      fields.is("use_bidirectional_attention", true)));
}

std::optional<bool> family_ties_head(const OrderedJson& config) {
  const auto* family = find_family(config);
  if (family == nullptr) return std::nullopt;
  const ConfigFields fields(config);
  return fields.is(tie_key(fields), !family->ties_head) != family->ties_head;
}

}  // namespace tokengraft
