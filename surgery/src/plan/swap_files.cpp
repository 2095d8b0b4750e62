#include "plan/swap_files.h"

#include <algorithm>
#include <set>

#include "tokengraft/io/tokenizer_files.h"

#include "architectures/model_config.h"

namespace tokengraft {
namespace {

/// transformers would add a token that the config names, past the table's end.
void forget_absent_tokens(OrderedJson& config, const TokenizerSpec& spec) {
  std::set<std::string> present;
  for (const auto& token : spec.added_tokens) present.insert(token.content);
  const auto forget = [&](OrderedJson& names, std::string_view ending) {
    for (auto item = names.begin(); item != names.end();) {
      const bool is_name = names.is_array() || item.key().ends_with(ending);
      item = is_name && !present.contains(configured_token(*item)) ? names.erase(item) : std::next(item);
    }
  };
  forget(config, "_token");
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item.key().ends_with("_special_tokens") && item->is_structured()) forget(*item, "");
  }
}

OrderedJson swapped_config(const Checkpoint& base, const Checkpoint& donor, const TokenizerUpdate& update) {
  // A named class would rebuild the pipeline of its own family, and bring that family's model inputs.
  OrderedJson config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                        {"model_input_names", {"input_ids", "attention_mask"}}};
  if (const auto types = text_setting(base.config(), "type_vocab_size"); types.is_number() && types > 1)
    config["model_input_names"].push_back("token_type_ids");
  const auto ours = base.config(kTokenizerConfigFile);
  for (const char* key : {"model_input_names", "model_max_length", "padding_side", "truncation_side"}) {
    if (ours.contains(key)) config[key] = ours[key];
  }
  const auto theirs = donor.config(kTokenizerConfigFile);
  for (const auto& [key, value] : theirs.items()) {
    if ((key.ends_with("_token") && value.is_string()) || key.ends_with("_special_tokens") ||
        key == "clean_up_tokenization_spaces")
      config[key] = value;
  }
  // The model's own names, such as Gemma's `boi_token`, which its processor and template read.
  const auto own = tokens_named_beside_tokenizer(base);
  const auto now = [&](const OrderedJson& token) {
    return token.is_string() && update.renames.contains(token) ? OrderedJson(update.renames.at(token)) : token;
  };
  for (const auto& [key, value] : ours.items()) {
    if (key.ends_with("_token") && value.is_string() && own.contains(value) && !config.contains(key))
      config[key] = now(value);
    if (key == "processor_class") config[key] = value;
    if (!key.ends_with("_special_tokens") || !value.is_object() || value.empty()) continue;
    if (config[key].is_array()) config["additional_special_tokens"] = OrderedJson(config[key]);
    if (!config[key].is_object()) config[key] = OrderedJson::object();
    for (const auto& named : value.items()) config[key][named.key()] = now(named.value());
  }
  for (const auto& [role, token] : update.roles) config[role + "_token"] = token;
  forget_absent_tokens(config, update.spec);
  return config;
}

}  // namespace

std::map<std::string, Bytes> swapped_tokenizer_files(const Checkpoint& base, const Checkpoint& donor,
                                                     const TokenizerUpdate& update, const ChatTemplates& templates) {
  Checkpoint folder;
  folder.set_config(swapped_config(base, donor, update), kTokenizerConfigFile);
  folder.files["tokenizer.json"] = Bytes::of_text(update.spec.dump());
  std::map<std::string, std::string> texts;
  for (const auto& [name, source] : templates) texts[name] = source.text;
  store_chat_templates(folder, texts);

  return std::move(folder.files);
}

void respell_templates(ChatTemplates& templates, const std::map<std::string, std::string>& respellings) {
  for (auto& [name, source] : templates) {
    std::string text;
    for (std::string_view rest = source.text; !rest.empty();) {
      // Backwards, so that a token is met before any that it starts with.
      const auto found = std::find_if(respellings.rbegin(), respellings.rend(),
                                      [&](const auto& item) { return rest.starts_with(item.first); });
      text += found == respellings.rend() ? rest.substr(0, 1) : found->second;
      rest.remove_prefix(found == respellings.rend() ? 1 : found->first.size());
    }
    source.text = std::move(text);
  }
}

}  // namespace tokengraft
