#include "tokengraft/core/decoder_config.h"

#include <map>

#include "tokengraft/core/error.h"

#include "text/families/families.h"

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

void require_sound(const DecoderConfig& config) {
  if (config.heads % config.kv_heads != 0) {
    fail(ErrorKind::damaged, "The model's config has ", config.heads, " attention heads, which its ", config.kv_heads,
         " key heads do not divide.");
  }
  const bool rotary = config.position == PositionKind::rope_halves || config.position == PositionKind::rope_pairs;
  if (rotary && config.head_dim % 2 != 0) {
    fail(ErrorKind::damaged, "The model's config has heads of size ", config.head_dim,
         ", but RoPE needs an even size.");
  }
  if (config.heads * config.head_dim > ConfigFields::kMaxSize) {
    fail(ErrorKind::limit, "The model's config has ", config.heads, " heads of size ", config.head_dim, ": too many.");
  }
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
  static const std::map<std::string, DecoderConfig (*)(const ConfigFields&)> families = {
      {"blzt_plain", read_plain_blzt}, {"gemma3_text", read_gemma3}, {"gpt2", read_gpt2},   {"llama", read_llama},
      {"mistral", read_mistral},       {"moth", read_moth},          {"qwen2", read_qwen2}, {"qwen3", read_qwen3},
  };
  const ConfigFields fields(config);
  // moth names no type, and leaves out what is at its default.
  const bool moth =
      fields.has("d_model") || fields.has("kv_group") || fields.has("swa_window") || fields.has("engram_layers");
  const std::string unnamed = moth ? "moth" : "";
  auto result = choose(families, fields, "model_type", unnamed)(fields);
  result.family = fields.text("model_type", unnamed);
  if (fields.has("quantization_config")) fields.refuse("quantization_config", "weights in f32, f16 or bf16");
  fields.require_neutral("is_causal", true);
  require_sound(result);
  return result;
}

}  // namespace tokengraft
