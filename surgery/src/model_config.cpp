#include "model_config.h"

#include <algorithm>
#include <array>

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

bool is_vocab_size_key(const std::string& key) {
  static const std::set<std::string> keys = {"vocab_size",
                                             "src_vocab_size",
                                             "tgt_vocab_size",
                                             "encoder_vocab_size",
                                             "decoder_vocab_size",
                                             "padded_vocab_size",
                                             "vocab_size_per_layer_input",
                                             "n_words"};
  return keys.contains(key);
}

bool is_other_modality(const std::string& key) {
  return std::ranges::any_of(std::array{"vision", "image", "audio", "speech", "codec", "vq_", "talker", "token2wav",
                                        "depth_decoder", "quantization"},
                             [&](const char* start) { return key.starts_with(start); });
}

bool is_token_id_key(const std::string& key) {
  static const std::set<std::string> lists = {
      "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "force_words_ids", "lang_to_id", "task_to_id"};
  return key.ends_with("_token_id") || key.ends_with("_token_ids") || key.ends_with("_token_index") ||
         lists.contains(key);
}

std::set<std::int64_t> stated_vocab_sizes(const OrderedJson& config) {
  std::set<std::int64_t> sizes;
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object() && !is_other_modality(item.key())) sizes.merge(stated_vocab_sizes(*item));
    if (item->is_number_integer() && is_vocab_size_key(item.key())) sizes.insert(item->get<std::int64_t>());
  }
  return sizes;
}

}  // namespace tokengraft
