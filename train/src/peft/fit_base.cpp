#include <algorithm>
#include <array>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/resize.h"
#include "tokengraft/train/adapter_files.h"

#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

bool has_tokenizer_files_of(const Checkpoint& base, const AdapterFiles& adapter) {
  return std::ranges::all_of(adapter.tokenizer_files, [&](const auto& file) {
    const auto own = base.files.find(file.first);
    return own != base.files.end() && same_bytes(own->second, file.second);
  });
}

OrderedJson chat_template_of(const Checkpoint& checkpoint) {
  if (const auto text = checkpoint.text("chat_template.jinja")) return *text;
  return checkpoint.config(kTokenizerConfigFile).value("chat_template", OrderedJson());
}

/// The roles that a model's configs record, where `trained` has another token than `own`.
std::map<std::string, std::string> changed_roles(const Checkpoint& own, const Checkpoint& trained) {
  const auto old = special_token_roles(own);
  auto roles = special_token_roles(trained);
  std::erase_if(roles, [&](const auto& item) {
    const auto& role = item.first;
    return (role != "bos" && role != "eos" && role != "pad") || (old.contains(role) && old.at(role) == item.second);
  });
  return roles;
}

void take_tokenizer(Checkpoint& checkpoint, const AdapterFiles& adapter) {
  std::erase_if(checkpoint.files, [](const auto& file) { return is_tokenizer_file(file.first); });
  checkpoint.files.insert(adapter.tokenizer_files.begin(), adapter.tokenizer_files.end());
}

bool is_placeholder(std::string_view token) {
  return std::ranges::any_of(
      std::array{"reserved", "unused", "extra_", "control_", "placeholder", "dummy", "special_"},
      [name = lower_case(token)](const char* word) { return name.find(word) != std::string::npos; });
}

/// An adapter with rows but no tokenizer is as good as the model that it names. It may take that one's tokenizer.
AdapterFiles with_known_tokenizer(AdapterFiles adapter, const Checkpoint& base, const StoredWeights& stored,
                                  std::int64_t rows) {
  namespace fs = std::filesystem;
  if (!adapter.tokenizer_files.empty() || (stored.table.ids.empty() && stored.head.ids.empty()) || base.path.empty())
    return adapter;
  const auto name = stated_base(adapter);
  std::error_code no_such_model;
  if (name == base.name || base.name.starts_with(name + '@') || fs::equivalent(name, base.path, no_such_model))
    return adapter;
  if (fs::is_directory(name, no_such_model))
    adapter.tokenizer_files = tokenizer_files_of(Checkpoint::open(name, {.weights = false}));
  // Whole tables of this model's size were made after a prune; a list of rows might be from before.
  if (!adapter.tokenizer_files.empty() || adapter.path.empty() || !has_id_map(base) ||
      std::ssize(stored.table.ids) == rows)
    return adapter;
  fail(ErrorKind::mismatch,
       "The adapter has token rows but no tokenizer, and an edit has moved this model's ids, so its rows might go to "
       "the ",
       "wrong tokens. Put the tokenizer files of the model that it was trained on in its folder.");
}

/// Whether `trained` has tokens that `own` lacks. Throws unless the adapter has all their rows, and none moved.
bool brings_tokens(const TokenizerSpec& own, const TokenizerSpec& trained, const StoredWeights& stored,
                   const BaseTables& tables) {
  const std::set<std::int64_t> in_table(stored.table.ids.begin(), stored.table.ids.end());
  const std::set<std::int64_t> in_head(stored.head.ids.begin(), stored.head.ids.end());
  const std::set<std::int64_t> in_per_layer(stored.per_layer.ids.begin(), stored.per_layer.ids.end());
  const auto known = own.tokens_by_id();
  const auto wanted = trained.tokens_by_id();
  const std::set<std::string_view> texts(wanted.begin(), wanted.end());
  bool brings = false;
  for (std::int64_t id = 0; id < std::ssize(wanted); ++id) {
    const auto& token = wanted[id];
    const auto old = id < std::ssize(known) ? known[id] : "";
    if (token.empty() || old == token) continue;
    brings = true;
    const bool has_rows =
        in_table.contains(id) && in_head.contains(id) && (tables.per_layer.empty() || in_per_layer.contains(id));
    // A placeholder can be taken over. Any other token would be lost, or leave its old id in the configs and other
    // tables.
    const bool moved = !old.empty() && (texts.contains(old) || !is_placeholder(old));
    if (has_rows && !moved && own.id_count() <= trained.id_count()) continue;
    fail(ErrorKind::mismatch, "The adapter was trained with a vocabulary of ", trained.id_count(),
         " tokens, and this model has another, of ", own.id_count(), ". Id ", id, " is ", in_quotes(token), " there",
         old.empty() ? "" : " but " + in_quotes(old) + " here", has_rows ? "" : ", and the adapter lacks its rows",
         ". Use the model that it was trained on.");
  }
  return brings;
}

/// Resizing a model for its tokenizer can cut off spare rows, and LoRA on the table or the head then fits only the
/// rest.
bool has_lora_for(std::int64_t rows, const StoredWeights& stored, const BaseTables& tables) {
  const auto* on_table = stored.table_lora(tables);
  const auto* on_head = stored.head_lora();
  return rows > 0 && ((on_table != nullptr && on_table->a.shape()[1] == rows) ||
                      (on_head != nullptr && on_head->b.shape()[0] == rows));
}

}  // namespace

Checkpoint fit_base(const Checkpoint& base, const AdapterFiles& given) {
  Checkpoint fitted = base;
  fitted.other_sources.push_back(given.path);
  if (!base.files.contains("modules.json"))
    fitted.files.insert(given.pipeline_files.begin(), given.pipeline_files.end());
  const auto tables = BaseTables::of(base);
  const StoredWeights stored(given, tables);
  const auto adapter = with_known_tokenizer(given, base, stored, tables.rows);
  const auto needed = std::max(stored.table.end(), stored.head.end());
  const auto rows = has_lora_for(needed, stored, tables) ? needed : std::max(needed, tables.rows);
  if (!stored.untargeted.empty()) {
    warn(concat("The adapter's config leaves out ", stored.untargeted.size(),
                " of the modules that it has LoRA for, such as ", in_quotes(stored.untargeted.front()),
                ". As in PEFT, that LoRA is not used."));
  }
  if (stored.head_follows)
    notify("The file's head is a copy of its table, so it takes the adapter's rows too, as a tied head would.");
  const auto with_own_tokens = [&] {
    // An LLoPA folder's whole tables set the model's size, even with no tokenizer to say what the new rows are.
    if (rows < tables.rows || (rows > tables.rows && adapter.tables && !adapter.tables->ids))
      return apply(resize(fitted, {.rows = rows}), fitted);
    stored.require_rows_within(tables.rows);
    return fitted;
  };
  if (has_tokenizer_files_of(base, adapter)) return with_own_tokens();

  auto with_tokenizer = base;
  take_tokenizer(with_tokenizer, adapter);
  const auto trained = load_tokenizer_spec(with_tokenizer);
  const auto vocabulary = trained ? Vocabulary::of(base) : Vocabulary{};
  if (!vocabulary.tokenizer) return with_own_tokens();
  const auto own_count = vocabulary.tokenizer->id_count();
  const auto roles = changed_roles(base, with_tokenizer);
  const auto chat_template = chat_template_of(with_tokenizer);
  const bool new_tokens = brings_tokens(*vocabulary.tokenizer, *trained, stored, tables);
  const bool new_format =
      roles.contains("eos") || (!chat_template.is_null() && chat_template != chat_template_of(base));
  if (!new_tokens && !(new_format && own_count == trained->id_count())) return with_own_tokens();

  auto edit = resize(vocabulary, {.rows = rows, .init = {.method = "mean"}});
  edit.tokenizer = TokenizerUpdate{.spec = *trained, .roles = roles};
  fitted = apply(edit, fitted);
  take_tokenizer(fitted, adapter);
  notify(new_tokens
             ? concat("The adapter brings its own tokenizer, of ", trained->id_count(),
                      " tokens where the model's has ", own_count, ", and their rows.")
             : "The adapter brings its own tokenizer, with another end token or chat template than the model's.");
  return fitted;
}

}  // namespace tokengraft
