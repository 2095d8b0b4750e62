#include "tokengraft/io/text_config.h"

#include "tokengraft/core/decoder_config.h"

namespace tokengraft {

OrderedJson::json_pointer text_config_path(const OrderedJson& config) {
  for (const char* key :
       {"text_config", "llm_config", "language_config", "thinker_config", "vlm_config", "decoder", "decoder_config"}) {
    if (config.contains(key) && config[key].is_object())
      return OrderedJson::json_pointer() / key / text_config_path(config[key]);
  }
  return OrderedJson::json_pointer();
}

OrderedJson text_setting(const OrderedJson& config, const std::string& key) {
  const auto& text = config[text_config_path(config)];
  return text.contains(key) ? text[key] : config.value(key, OrderedJson());
}

std::optional<bool> config_ties_head(const OrderedJson& config) {
  if (const auto known = family_ties_head(config)) return known;
  const auto stated = text_setting(config, "tie_word_embeddings");
  return stated.is_boolean() ? std::optional(stated.get<bool>()) : std::nullopt;
}

bool is_tied_copy(const Checkpoint& checkpoint, const std::string& head, const std::string& table) {
  const auto& first = checkpoint.tensor(head);
  const auto& second = checkpoint.tensor(table);
  return first.dtype() == second.dtype() && first.shape() == second.shape() &&
         config_ties_head(checkpoint.config()).value_or(true) && same_bytes(first.bytes(), second.bytes());
}

}  // namespace tokengraft
