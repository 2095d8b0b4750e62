#include "tokengraft/io/tokenizer_update.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"

#include "tokenizer/tokenizer_config.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr const char* kConfigFile = "tokenizer_config.json";
constexpr const char* kRoleFile = "special_tokens_map.json";

/// Other spellings of the vocabulary, which tokenizer.json replaces.
bool is_vocabulary_copy(const std::string& file) {
  static const Names names = {"vocab.json",
                              "merges.txt",
                              "vocab.txt",
                              "added_tokens.json",
                              "spiece.model",
                              "spm.model",
                              "sentencepiece.bpe.model",
                              "sentencepiece.model",
                              "tekken.json"};
  const fs::path name = fs::path(file).filename();
  return names.contains(name) || name.string().starts_with("tokenizer.model") || name.extension() == ".tiktoken";
}

bool is_chat_template(const std::string& file) {
  return file == "chat_template.jinja" || file.starts_with("additional_chat_templates/");
}

/// Classes written in Python read the vocabulary's own files, and the added tokens from the config.
bool is_python_class(const TokenizerConfig& tokenizer, const OrderedJson& config) {
  static const Names with_tokenizer_json = {"Bertweet", "Phobert"};
  return tokenizer.splits_in_python() || with_tokenizer_json.contains(tokenizer.family()) ||
         config.contains("auto_map");
}

std::string renamed_in_template(std::string text, const TokenizerUpdate& update) {
  for (const auto& [from, to] : update.renames) {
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

void rename_in(OrderedJson& value, const TokenizerUpdate& update) {
  if (value.is_string() && update.renames.contains(value.get<std::string>())) {
    value = update.renames.at(value.get<std::string>());
  } else if (value.is_structured()) {
    for (auto& child : value) rename_in(child, update);
  }
}

void rename_in_templates(OrderedJson& value, const TokenizerUpdate& update) {
  if (value.is_string()) {
    value = renamed_in_template(value, update);
  } else if (value.is_structured()) {
    for (auto& child : value) rename_in_templates(child, update);
  }
}

void apply_renames(OrderedJson& config, const TokenizerUpdate& update) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item.key() == "chat_template") rename_in_templates(*item, update);
    if (item.key().ends_with("_token") || item.key().ends_with("_tokens") || item.key() == "added_tokens_decoder")
      rename_in(*item, update);
  }
}

std::string content_of(const OrderedJson& token) {
  const auto& content = token.contains("content") ? token["content"] : token;
  return content.is_string() ? content.get<std::string>() : "";
}

/// Old entries keep their flags, which transformers prefers to those of tokenizer.json.
OrderedJson added_tokens_decoder(const OrderedJson& old, const TokenizerUpdate& update) {
  std::unordered_map<std::string, const OrderedJson*> entries;
  for (const auto& entry : old) entries[content_of(entry)] = &entry;
  for (const auto& token : update.new_specials) entries.erase(token);
  OrderedJson::object_t decoder;
  decoder.reserve(update.spec.added_tokens.size());
  for (const auto& token : update.spec.added_tokens) {
    const auto found = entries.find(token.content);
    decoder.emplace_back(std::to_string(token.id), found != entries.end()
                                                       ? *found->second
                                                       : OrderedJson{{"content", token.content},
                                                                     {"lstrip", token.lstrip},
                                                                     {"normalized", token.normalized},
                                                                     {"rstrip", token.rstrip},
                                                                     {"single_word", token.single_word},
                                                                     {"special", token.special}});
  }
  return OrderedJson(std::move(decoder));
}

/// Lists `tokens` as special, under whichever of its two names the list has.
void list_specials(OrderedJson& config, const std::vector<std::string>& tokens) {
  const bool new_name = config.contains("extra_special_tokens") && config["extra_special_tokens"].is_array();
  const char* key = new_name ? "extra_special_tokens" : "additional_special_tokens";
  auto list = config.contains(key) && config[key].is_array() ? config[key] : OrderedJson::array();
  std::unordered_set<std::string> listed;
  for (const auto& token : list) listed.insert(content_of(token));
  for (const auto& token : tokens) {
    if (listed.insert(token).second) list.push_back(token);
  }
  if (!list.empty()) config[key] = std::move(list);
}

/// The specials that the config must list: the new ones without a role, and T5's sentinels, which its class supplies
/// only where there is no list.
std::vector<std::string> specials_to_list(const TokenizerUpdate& update, bool leaving_class) {
  std::vector<std::string> tokens;
  for (const auto& token : update.spec.added_tokens) {
    if (token.special && token.content.starts_with("<extra_id_") && (leaving_class || !update.new_specials.empty()))
      tokens.push_back(token.content);
  }
  std::ranges::reverse(tokens);  // Their ids fall as their numbers rise.
  for (const auto& token : update.new_specials) {
    if (std::ranges::none_of(update.roles, [&](const auto& role) { return role.second == token; }))
      tokens.push_back(token);
  }
  return tokens;
}

/// Whether to name the generic class, which loads tokenizer.json as it is. Warns where that is needed and will not do.
bool should_leave_class(const std::string& family, const TokenizerUpdate& update, const Checkpoint& checkpoint) {
  // These add nothing to the generic class but defaults. Others hold logic, such as MBart's language codes.
  static const Names plain = {"",      "GPT2", "Roberta",    "GPTNeoX", "Qwen2",  "Llama",
                              "Gemma", "T5",   "XLMRoberta", "Albert",  "Deberta"};
  const bool renames_sentinel =
      std::ranges::any_of(update.renames, [](const auto& item) { return item.first.starts_with("<extra_id_"); });
  if (!update.pipeline_changed && !renames_sentinel) return false;
  const auto config = checkpoint.config();
  const bool generic = family == "PreTrained" || family == "TokenizersBackend";
  const bool overridden = config.contains("model_type") && config["model_type"] == "qwen2";
  if (overridden || !(generic || plain.contains(family))) {
    warn(concat("transformers rebuilds the tokenizer of this model as ", overridden ? "Qwen2" : printable(family),
                "Tokenizer, and drops the steps that make the new tokens decode as they were typed. Load it with "
                "PreTrainedTokenizerFast.from_pretrained to keep them."));
  }
  return plain.contains(family);
}

void leave_class(OrderedJson& config, const std::string& family) {
  if (!family.empty()) {
    warn(concat(
        "tokenizer_class is now PreTrainedTokenizerFast, so that transformers runs tokenizer.json as it is written. ",
        family, "Tokenizer would drop what the new tokens need."));
  }
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  config.emplace("model_input_names", family == "Deberta" ? std::vector{"input_ids", "attention_mask", "token_type_ids"}
                                                          : std::vector{"input_ids", "attention_mask"});
  if (family == "Llama" || family == "Gemma") config.emplace("padding_side", "left");
}

void drop_vocabulary_copies(Checkpoint& checkpoint) {
  std::string dropped;
  std::erase_if(checkpoint.files, [&](const auto& file) {
    if (is_vocabulary_copy(file.first)) dropped += (dropped.empty() ? "" : ", ") + printable(file.first);
    return is_vocabulary_copy(file.first);
  });
  if (!dropped.empty()) warn(concat("Left out, as tokenizer.json now holds the whole vocabulary: ", dropped, "."));
}

void set_if_changed(Checkpoint& checkpoint, const std::string& file, const OrderedJson& before,
                    const OrderedJson& after) {
  if (after != before) checkpoint.set_config(after, file);
}

}  // namespace

bool is_tokenizer_file(const std::string& file) {
  return is_vocabulary_copy(file) || is_chat_template(file) || file == "tokenizer.json" || file == kConfigFile ||
         file == kRoleFile;
}

void store_tokenizer(Checkpoint& checkpoint, const TokenizerUpdate& update) {
  const TokenizerConfig tokenizer(checkpoint);
  const auto& family = tokenizer.family();
  const auto old_config = checkpoint.config(kConfigFile);
  const bool python_class = is_python_class(tokenizer, old_config);
  if (python_class && !update.renames.empty()) {
    fail(ErrorKind::unsupported,
         "This tokenizer's class reads vocabulary files of its own, in which we cannot rename a token. Add a new one "
         "instead.");
  }
  const bool leaving_class = !python_class && should_leave_class(family, update, checkpoint);
  const auto specials = specials_to_list(update, leaving_class);

  auto config = old_config;
  // A role that only the class or special_tokens_map.json knew must be written down before either stops applying.
  for (const auto& [role, token] : special_token_roles(checkpoint)) {
    if (leaving_class || python_class || update.renames.contains(token) || !checkpoint.files.contains("tokenizer.json"))
      config.emplace(role + "_token", token);
  }
  if (leaving_class) leave_class(config, family);
  apply_renames(config, update);
  for (const auto& [role, token] : update.roles) config[role + "_token"] = token;
  list_specials(config, specials);
  if (config.contains("added_tokens_decoder") || python_class) {
    config["added_tokens_decoder"] = added_tokens_decoder(config["added_tokens_decoder"], update);
  }
  set_if_changed(checkpoint, kConfigFile, old_config, config);

  for (const std::string file : {kRoleFile, "chat_template.json"}) {
    if (!checkpoint.files.contains(file)) continue;
    const auto before = checkpoint.config(file);
    auto after = before;
    apply_renames(after, update);
    if (file == kRoleFile) {
      for (const auto& [role, token] : update.roles) after[role + "_token"] = token;
      list_specials(after, specials);
    }
    set_if_changed(checkpoint, file, before, after);
  }
  for (auto& [file, content] : checkpoint.files) {
    if (is_chat_template(file) && !update.renames.empty())
      content = Bytes::of_text(renamed_in_template(*checkpoint.text(file), update));
  }

  if (python_class) {
    checkpoint.files.erase("added_tokens.json");  // added_tokens_decoder lists them all.
  } else {
    drop_vocabulary_copies(checkpoint);
  }
  if (!python_class || checkpoint.files.contains("tokenizer.json"))
    checkpoint.files["tokenizer.json"] = Bytes::of_text(update.spec.dump());
}

}  // namespace tokengraft
