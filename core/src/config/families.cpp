#include "config/families.h"

#include <map>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/error.h"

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
  if (attention.rope && attention.rope->dims % 2 != 0) {
    fail(ErrorKind::damaged, "The model's config turns ", attention.rope->dims,
         " coordinates of a head, but RoPE needs an even size.");
  }
  if (attention.heads * attention.head_dim > ConfigFields::kMaxSize) {
    fail(ErrorKind::limit, "The model's config has ", attention.heads, " heads of size ", attention.head_dim,
         ": too many.");
  }
}

struct Family {
  DecoderConfig (*read)(const ConfigFields&);
  bool ties_head = false;  ///< Where the config does not say.
};

const std::map<std::string, Family>& families() {
  static const std::map<std::string, Family> all = {
      {"blzt_plain", {read_plain_blzt}}, {"gemma3_text", {read_gemma3, true}},
      {"gpt2", {read_gpt2, true}},       {"llama", {read_llama}},
      {"mistral", {read_mistral}},       {"moth", {read_moth}},
      {"qwen2", {read_qwen2}},           {"qwen3", {read_qwen3}},
  };
  return all;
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
  const auto family = choose(families(), fields, "model_type", unnamed_type(fields));
  auto result = family.read(fields);
  result.family = fields.text("model_type", unnamed_type(fields));
  result.tied_head = fields.flag("tie_word_embeddings", family.ties_head);
  if (fields.has("quantization_config")) fields.refuse("quantization_config", "weights in f32, f16 or bf16");
  fields.require_neutral("is_causal", true);
  for (const auto& layer : result.layers) require_sound(layer.attention());
  return result;
}

std::int64_t DecoderConfig::start_of_group(std::int64_t layer) const {
  return layer < layer_count() ? layers[layer].attention().shared_keys_from.value_or(layer) : layer;
}

std::optional<bool> ties_head_by_default(const OrderedJson& config) {
  const auto type = config.contains("model_type") ? config["model_type"] : OrderedJson();
  const auto found = families().find(type.is_string() ? type.get<std::string>() : "");
  return found == families().end() ? std::nullopt : std::optional(found->second.ties_head);
}

}  // namespace tokengraft
