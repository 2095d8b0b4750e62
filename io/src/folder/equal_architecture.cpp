#include "tokengraft/io/equal_architecture.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"

namespace tokengraft {
namespace {

[[noreturn]] void refuse_as_llama(const char* why) {
  fail(ErrorKind::unsupported,
       "transformers gives every qwen2 model Qwen2Tokenizer, which would misread the edited tokenizer. The model "
       "cannot be stored as a Llama instead, because ",
       why, ". Use a donor with Qwen's kind of tokenizer, or learn words with 'tokengraft extend'.");
}

bool has_windowed_layer(const OrderedJson& config) {
  if (config.value("use_sliding_window", OrderedJson()) != true ||
      config.value("sliding_window", OrderedJson(4096)).is_null())
    return false;
  if (const auto types = config.value("layer_types", OrderedJson()); types.is_array())
    return std::find(types.begin(), types.end(), "sliding_attention") != types.end();
  return config.value("max_window_layers", OrderedJson(28)) < config.value("num_hidden_layers", OrderedJson(32));
}

OrderedJson as_llama_config(OrderedJson config) {
  if (config.contains("auto_map")) refuse_as_llama("it brings code of its own");
  if (has_windowed_layer(config)) refuse_as_llama("some of its layers have a sliding window");
  config["model_type"] = "llama";
  config["attention_bias"] = true;
  config["mlp_bias"] = false;
  for (const char* key : {"use_sliding_window", "sliding_window", "max_window_layers", "layer_types"})
    config.erase(key);
  // Where the two classes have different defaults.
  const OrderedJson defaults = {{"vocab_size", 151936},      {"intermediate_size", 22016},
                                {"num_key_value_heads", 32}, {"bos_token_id", nullptr},
                                {"eos_token_id", nullptr},   {"max_position_embeddings", 32768}};
  for (const auto& item : defaults.items()) config.emplace(item.key(), OrderedJson(item.value()));
  if (!config.contains("architectures")) return config;
  for (auto& name : config["architectures"]) {
    const auto text = name.is_string() ? name.get<std::string>() : "";
    if (text.starts_with("Qwen2")) name = "Llama" + text.substr(std::string_view("Qwen2").size());
  }
  return config;
}

}  // namespace

bool overrides_tokenizer(const Checkpoint& model, const TokenizerSpec& tokenizer) {
  if (model.gguf || model.config().value("model_type", OrderedJson()) != "qwen2") return false;
  // The class would add this token, past the table's end.
  const bool has_end = std::ranges::count(tokenizer.added_tokens, "<|endoftext|>", &AddedToken::content) > 0;
  return !has_end || !fits_qwen2_class(tokenizer);
}

void free_tokenizer_from_architecture(Checkpoint& model, const TokenizerSpec& tokenizer) {
  if (!overrides_tokenizer(model, tokenizer)) return;
  const auto config = as_llama_config(model.config());
  const auto width = config.value("hidden_size", OrderedJson(4096));
  if (!width.is_number_integer() || width < 1 || width > (1 << 20))
    fail(ErrorKind::damaged, "config.json has no width as its hidden_size.");
  // Llama's attention has a bias in all four of its layers or in none, and Qwen 2's has none in the last.
  constexpr std::string_view kQueryBias = "q_proj.bias";
  TensorMap biases;
  for (const auto& [name, tensor] : model.tensors) {
    if (!name.ends_with(kQueryBias)) continue;
    biases.emplace(name.substr(0, name.size() - kQueryBias.size()) + "o_proj.bias",
                   LazyTensor(at::zeros({width.get<std::int64_t>()}, scalar_type_of(tensor.dtype()))));
  }
  model.tensors.merge(biases);
  model.set_config(config);
  notify(
      "The model is now stored as a Llama, which computes the same. transformers gives every qwen2 model "
      "Qwen2Tokenizer, which would misread this tokenizer.");
}

void free_brought_tokenizer(Checkpoint& model, const Checkpoint& source) {
  if (model.config().value("model_type", OrderedJson()) != "qwen2" ||
      model.text("tokenizer.json") == source.text("tokenizer.json"))
    return;
  const auto brought = load_tokenizer_spec(model);
  const auto old = load_tokenizer_spec(source);
  if (brought && (!old || !overrides_tokenizer(source, *old) || old->pipeline != brought->pipeline))
    free_tokenizer_from_architecture(model, *brought);
}

Checkpoint with_files_tokenizer_freed(Checkpoint model) {
  if (!model.gguf || model.config().value("model_type", OrderedJson()) != "qwen2") return model;
  auto spec = load_tokenizer_spec(model);
  if (!spec) return model;
  // The file has lost Qwen's normalizer, which the class puts back.
  if (steps_of(*spec, "normalizer").empty()) spec->pipeline["normalizer"] = {{"type", "NFC"}};
  model.gguf.reset();
  free_tokenizer_from_architecture(model, *spec);
  return model;
}

}  // namespace tokengraft
