#include "tokengraft/io/tokenizer_update.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/tokenizer_files.h"

#include "folder/tokenizer/dumped_spec.h"
#include "folder/tokenizer/renames.h"
#include "folder/tokenizer/tokenizer_class.h"
#include "folder/tokenizer/tokenizer_config.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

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
  const fs::path name(file);
  if (name.has_parent_path()) return false;  // A pipeline stage's, or an adapter's.
  return names.contains(name) || name.string().starts_with("tokenizer.model") || name.extension() == ".tiktoken";
}

bool is_chat_template(const std::string& file) {
  return file == "chat_template.jinja" || file.starts_with("additional_chat_templates/");
}

/// Classes written in Python read the vocabulary's own files, and the added tokens from the config.
bool is_python_class(const TokenizerConfig& tokenizer, const OrderedJson& config) {
  static const Names with_tokenizer_json = {"Bertweet", "Phobert"};
  return tokenizer.kind() == ClassKind::python || with_tokenizer_json.contains(tokenizer.family()) ||
         config.contains("auto_map");
}

/// Old entries keep their flags, which transformers prefers to those of tokenizer.json, unless a new pipeline needs
/// others.
OrderedJson added_tokens_decoder(const OrderedJson& old, const TokenizerUpdate& update) {
  std::unordered_map<std::string, const OrderedJson*> entries;
  for (const auto& entry : old) entries[configured_token(entry)] = &entry;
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
    if (auto& entry = decoder.back().second; update.pipeline_changed && entry.contains("normalized"))
      entry["normalized"] = token.normalized;
  }
  return OrderedJson(std::move(decoder));
}

/// Lists `tokens` as special, under whichever of its two names the list has. Whisper takes every id past the list's
/// last for a timestamp, so there they go first.
void list_specials(OrderedJson& config, const std::vector<std::string>& tokens, const std::string& family) {
  const bool new_name = config.contains("extra_special_tokens") && config["extra_special_tokens"].is_array();
  const char* key = new_name ? "extra_special_tokens" : "additional_special_tokens";
  auto list = config.contains(key) && config[key].is_array() ? config[key] : OrderedJson::array();
  std::unordered_set<std::string> listed;
  for (const auto& token : list) listed.insert(configured_token(token));
  for (const auto& token : tokens) {
    if (listed.insert(token).second) list.insert(family == "Whisper" ? list.begin() : list.end(), token);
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

void drop_vocabulary_copies(Checkpoint& checkpoint) {
  std::string dropped;
  std::erase_if(checkpoint.files, [&](const auto& file) {
    if (is_vocabulary_copy(file.first)) dropped += (dropped.empty() ? "" : ", ") + printable(file.first);
    return is_vocabulary_copy(file.first);
  });
  if (!dropped.empty()) notify(concat("Left out, as tokenizer.json now holds the whole vocabulary: ", dropped, "."));
}

void set_if_changed(Checkpoint& checkpoint, const std::string& file, const OrderedJson& before,
                    const OrderedJson& after) {
  if (after != before) checkpoint.set_config(after, file);
}

}  // namespace

bool is_tokenizer_file(const std::string& file) {
  return is_vocabulary_copy(file) || is_chat_template(file) || file == "tokenizer.json" ||
         file == kTokenizerConfigFile || file == kRoleFile;
}

void store_chat_templates(Checkpoint& checkpoint, const std::map<std::string, std::string>& templates) {
  std::erase_if(checkpoint.files,
                [](const auto& file) { return is_chat_template(file.first) || file.first == "chat_template.json"; });
  for (const char* file : {kTokenizerConfigFile, "processor_config.json"}) {
    if (auto config = checkpoint.config(file); config.erase("chat_template") > 0) checkpoint.set_config(config, file);
  }
  for (const auto& [name, text] : templates) {
    if (name.find('/') != std::string::npos)
      fail(ErrorKind::damaged, "The chat template ", in_quotes(name), " has a name that no file can have.");
    checkpoint.files[name == "default" ? "chat_template.jinja" : "additional_chat_templates/" + name + ".jinja"] =
        Bytes::of_text(text);
  }
}

void store_tokenizer(Checkpoint& checkpoint, const TokenizerUpdate& update) {
  const TokenizerConfig tokenizer(checkpoint);
  const auto& family = tokenizer.family();
  const auto old_config = checkpoint.config(kTokenizerConfigFile);
  const bool python_class = is_python_class(tokenizer, old_config);
  if (python_class && !update.renames.empty()) {
    fail(ErrorKind::unsupported,
         "This tokenizer's class reads vocabulary files of its own, in which we cannot rename a token. Add a new one "
         "instead.");
  }
  const bool leaving_class = !python_class && should_leave_class(tokenizer, update);
  const auto specials = specials_to_list(update, leaving_class);

  auto config = old_config;
  // A role that only the class or special_tokens_map.json knew must be written down before either stops applying.
  for (const auto& [role, token] : special_token_roles(checkpoint)) {
    if (leaving_class || python_class || update.renames.contains(token) || !checkpoint.files.contains("tokenizer.json"))
      config.emplace(role + "_token", token);
  }
  if (leaving_class) leave_class(config, checkpoint);
  apply_renames(config, update.renames);
  for (const auto& [role, token] : update.roles) config[role + "_token"] = token;
  list_specials(config, specials, family);
  if (config.contains("added_tokens_decoder") || python_class) {
    config["added_tokens_decoder"] = added_tokens_decoder(config["added_tokens_decoder"], update);
  }
  set_if_changed(checkpoint, kTokenizerConfigFile, old_config, config);

  for (const std::string file : {kRoleFile, "chat_template.json"}) {
    if (!checkpoint.files.contains(file)) continue;
    const auto before = checkpoint.config(file);
    auto after = before;
    apply_renames(after, update.renames);
    if (file == kRoleFile) {
      for (const auto& [role, token] : update.roles) after[role + "_token"] = token;
      list_specials(after, specials, family);
    }
    set_if_changed(checkpoint, file, before, after);
  }
  for (auto& [file, content] : checkpoint.files) {
    if (is_chat_template(file) && !update.renames.empty())
      content = Bytes::of_text(renamed_in_template(*checkpoint.text(file), update.renames));
  }

  rename_beside_tokenizer(checkpoint, update.renames);
  if (update.chat_templates) store_chat_templates(checkpoint, *update.chat_templates);

  if (python_class) {
    checkpoint.files.erase("added_tokens.json");  // added_tokens_decoder lists them all.
  } else {
    drop_vocabulary_copies(checkpoint);
  }
  if (!python_class || checkpoint.files.contains("tokenizer.json"))
    checkpoint.files["tokenizer.json"] =
        checkpoint.gguf ? DumpedSpec::bytes_of(update.spec) : Bytes::of_text(update.spec.dump());
}

std::map<std::string, Bytes> tokenizer_files_of(const Checkpoint& folder) {
  auto files = folder.files;
  std::erase_if(files, [](const auto& file) { return !is_tokenizer_file(file.first); });
  return files;
}

}  // namespace tokengraft
