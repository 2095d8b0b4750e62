#include "folder/tokenizer/renames.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"

namespace tokengraft {
namespace {

constexpr std::array kFilesBeside = {"config.json",
                                     "generation_config.json",
                                     "processor_config.json",
                                     "preprocessor_config.json",
                                     "video_preprocessor_config.json",
                                     "config_sentence_transformers.json",
                                     "sentence_bert_config.json"};

void rename_in(OrderedJson& value, const Renames& renames) {
  if (value.is_string() && renames.contains(value.get<std::string>())) {
    value = renames.at(value.get<std::string>());
  } else if (value.is_structured()) {
    for (auto& child : value) rename_in(child, renames);
  }
}

void rename_in_templates(OrderedJson& value, const Renames& renames) {
  if (value.is_string()) {
    value = renamed_in_template(value, renames);
  } else if (value.is_structured()) {
    for (auto& child : value) rename_in_templates(child, renames);
  }
}

/// A token may be a value, a key (as in `lang_to_id`), or a part of a template or a prompt.
OrderedJson renamed_anywhere(const OrderedJson& value, const std::string& key, const Renames& renames) {
  if (value.is_string() && renames.contains(value.get<std::string>())) return renames.at(value.get<std::string>());
  if (value.is_string() && key == "chat_template") return renamed_in_template(value, renames);
  if (value.is_string() && (key.find("prompt") != std::string::npos || key.ends_with("prefix"))) {
    auto text = value.get<std::string>();
    for (const auto& [from, to] : renames) {
      for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    }
    return text;
  }
  if (!value.is_structured() || key == "id2label" || key == "label2id") return value;
  auto result = value.is_array() ? OrderedJson::array() : OrderedJson::object();
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_array()) {
      result.push_back(renamed_anywhere(*item, key, renames));
    } else {
      result.get_ref<OrderedJson::object_t&>().emplace_back(
          renames.contains(item.key()) ? renames.at(item.key()) : item.key(),
          renamed_anywhere(*item, key == "prompts" ? key : item.key(), renames));
    }
  }
  return result;
}

void collect_strings(const OrderedJson& value, std::set<std::string>& strings) {
  if (value.is_string()) strings.insert(value.get<std::string>());
  if (value.is_structured())
    std::ranges::for_each(value, [&](const OrderedJson& inner) { collect_strings(inner, strings); });
}

}  // namespace

std::string renamed_in_template(std::string text, const Renames& renames) {
  for (const auto& [from, to] : renames) {
    for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
      if (to.find_first_of("'\"\\{}\n") != std::string::npos ||
          std::ranges::all_of(from, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
        fail(ErrorKind::unsupported, "The chat template holds ", in_quotes(from), ", and putting ", in_quotes(to),
             " there could change its code. Rename it in the template first.");
      }
      text.replace(at, from.size(), to);
    }
  }
  return text;
}

void apply_renames(OrderedJson& config, const Renames& renames) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item.key() == "chat_template") rename_in_templates(*item, renames);
    if (item.key().ends_with("_token") || item.key().ends_with("_tokens") || item.key() == "added_tokens_decoder")
      rename_in(*item, renames);
  }
}

void rename_beside_tokenizer(Checkpoint& checkpoint, const Renames& renames) {
  if (renames.empty()) return;
  for (const char* file : kFilesBeside) {
    const auto before = checkpoint.config(file);
    if (const auto after = renamed_anywhere(before, "", renames); after != before) checkpoint.set_config(after, file);
  }
}

std::set<std::string> tokens_named_beside_tokenizer(const Checkpoint& checkpoint) {
  std::set<std::string> strings;
  for (const char* file : kFilesBeside) collect_strings(checkpoint.config(file), strings);
  const auto config = checkpoint.config(kTokenizerConfigFile);
  for (const auto& item : config.items()) {
    const bool is_own = item.key().ends_with("_token") &&
                        std::ranges::count(std::array{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                                                      "cls_token", "mask_token"},
                                           item.key()) == 0;
    if (is_own || (item.key().ends_with("_special_tokens") && item.value().is_object()))
      collect_strings(item.value(), strings);
  }
  return strings;
}

}  // namespace tokengraft
