#include <algorithm>
#include <cctype>
#include <numeric>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/tokenizer_files.h"

#include "folder/tokenizer/dumped_spec.h"
#include "formats/gguf/gguf_tokenizer.h"
#include "formats/gguf/own_keys.h"
#include "formats/gguf/rewrite/changed_tensors.h"
#include "formats/gguf/rewrite/id_keys.h"
#include "formats/gguf/rewrite/row_runs.h"
#include "formats/gguf/rewrite/token_lists.h"
#include "sentences/pipeline_files.h"

namespace tokengraft {
namespace {

constexpr const char* kInputTable = "token_embd.weight";

/// For each row of the input table, the row of the file's that it is, or -1. Empty if the file has no such table.
std::vector<std::int64_t> kept_rows_of(const Checkpoint& checkpoint) {
  const auto& source = *checkpoint.gguf;
  const auto link = std::ranges::find(source.links, kInputTable, &TensorLink::stored);
  if (link == source.links.end()) return {};
  const auto& table = checkpoint.tensor(link->own);
  if (table.numel() == 0 || table.shape().empty()) return {};
  std::vector<std::int64_t> kept(table.shape().front(), -1);
  for (const auto& run : row_runs(table, *link, source)) {
    if (run.from != nullptr) std::iota(kept.begin() + run.begin, kept.begin() + run.begin + run.count, run.first);
  }
  return kept;
}

void set_changed_templates(GgufFile& file, const Checkpoint& opened, const Checkpoint& edited) {
  const auto templates = chat_template_sources(edited);
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.text == b.second.text;
  };
  if (std::ranges::equal(chat_template_sources(opened), templates, is_same)) return;
  file.erase_keys([](std::string_view key) { return key.starts_with("tokenizer.chat_template"); });
  std::vector<std::string> names;
  for (const auto& [name, source] : templates) {
    file.set(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, source.text);
    if (name != "default") names.push_back(name);
  }
  if (!names.empty()) file.set("tokenizer.chat_templates", names);
}

/// As an export would write it.
void replace_tokenizer(GgufFile& file, const Checkpoint& checkpoint, std::int64_t rows) {
  file.erase_keys([](std::string_view key) {
    return key.starts_with("tokenizer.") && key != "tokenizer.ggml.token_type_count";  // That is of BERT's segments.
  });
  DecoderConfig network;
  network.family = checkpoint.config().value("model_type", "");
  network.vocab_size = rows;
  // An encoder's file, whatever its architecture, has said that it takes their tokenizers.
  const auto kind = checkpoint.gguf->header.text("tokenizer.ggml.model");
  if (kind == "bert" || kind == "t5" || is_encoder_family(checkpoint.config())) network.encoder.emplace();
  set_tokenizer(file, checkpoint, network, checkpoint.gguf->header.text("general.name").value_or(""));
}

/// Returns how many rows belong to tokens.
std::int64_t set_vocabulary(GgufFile& file, const Checkpoint& checkpoint, const std::vector<std::int64_t>& kept_rows) {
  const auto& source = *checkpoint.gguf;
  const auto& header = source.header;
  const auto old_rows = header.tensor(kInputTable)->shape.front();
  const auto rows = std::ssize(kept_rows);
  for (const auto& key : header.keys) {
    const bool is_size = key.name.ends_with(".vocab_size") && !key.name.starts_with("general.");
    if (is_size && key.type != GgufType::array && header.integer(key.name) == old_rows && rows != old_rows)
      file.set_size(std::string(key.name), rows);
  }
  const auto is_as_opened = [](const auto& a, const auto& b) {
    return a.first == b.first && same_extents(a.second, b.second);
  };
  if (rows == old_rows && std::ranges::equal(checkpoint.files, source.opened_files, is_as_opened))
    return source.tokenizer ? source.tokenizer->id_count() : rows;
  if (!source.tokenizer) {
    if (rows == old_rows || header.key("tokenizer.ggml.tokens") == nullptr) return old_rows;
    fail(ErrorKind::unsupported, "The file's list of tokens cannot follow its table. ", source.why_no_tokenizer);
  }

  const auto stored = checkpoint.files.find("tokenizer.json");
  if (stored == checkpoint.files.end())
    fail(ErrorKind::not_found, in_quotes(checkpoint.name), " has lost its tokenizer.json, which its file needs.");
  const auto* spec = DumpedSpec::behind(stored->second);
  std::optional<TokenizerSpec> loaded;
  if (spec == nullptr) spec = &loaded.emplace(load_tokenizer_spec(checkpoint).value());
  require_rows_for(*spec, rows);
  const Checkpoint opened{.name = checkpoint.name, .files = source.opened_files};
  const VocabularyChange change(*source.tokenizer, old_rows, *spec, kept_rows);
  set_id_keys(file, header, change, opened, checkpoint);
  if (!change.continues()) {
    replace_tokenizer(file, checkpoint, rows);
    return spec->id_count();
  }
  set_token_lists(file, header, change);
  set_changed_templates(file, opened, checkpoint);
  if (header.key("tokenizer.huggingface.json") != nullptr &&
      !same_extents(stored->second, source.opened_files.at("tokenizer.json")))
    file.set("tokenizer.huggingface.json", checkpoint.text("tokenizer.json").value());
  return spec->id_count();
}

/// Spare rows, and those that the record of edits lists.
std::vector<bool> untrained_rows(const Checkpoint& checkpoint, std::int64_t rows, std::int64_t token_rows) {
  std::vector<bool> untrained(std::min(rows, token_rows));
  untrained.resize(rows, true);
  for (const auto& id : checkpoint.config(kEditRecordFile).value("new_ids", OrderedJson::array())) {
    if (id.is_number_unsigned() && id < rows) untrained[id.get<std::size_t>()] = true;
  }
  return untrained;
}

}  // namespace

bool stays_gguf(const Checkpoint& checkpoint, const std::filesystem::path& target) {
  return checkpoint.gguf != nullptr && flat_format(target) == "gguf";
}

void require_quantizable(const std::filesystem::path& target, GgufQuantization quantization) {
  if (quantization != GgufQuantization::none && flat_format(target) != "gguf")
    fail(ErrorKind::usage, "Only a GGUF file is quantised. Name an output that ends in .gguf.");
}

RewrittenGguf rewritten_gguf(const Checkpoint& checkpoint, const ChangedTypes& types) {
  const auto& header = checkpoint.gguf->header;
  GgufFile file(header.alignment);
  for (const auto& key : header.keys) {
    if (!key.name.starts_with("split.")) file.set_entry(std::string(key.name), std::string(key.entry));
  }
  const auto kept_rows = kept_rows_of(checkpoint);
  const auto token_rows = kept_rows.empty() ? 0 : set_vocabulary(file, checkpoint, kept_rows);
  for (const char* own : {kEditRecordFile, kIdMapFile}) {
    const auto text = checkpoint.text(own);
    text ? file.set(key_of_own_file(own), *text) : file.erase(key_of_own_file(own));
  }
  // A rename changes the prompts. A file that we cannot run has none in its checkpoint, and keeps its own.
  if (const auto prompts = checkpoint.text(kPipelineConfigFile))
    file.set(key_of_own_file(kPipelineConfigFile), *prompts);
  auto result =
      add_changed_tensors(file, checkpoint, untrained_rows(checkpoint, std::ssize(kept_rows), token_rows), types);
  result.bytes = file.bytes();
  return result;
}

std::string gguf_table_type(const Checkpoint& checkpoint) {
  auto name = block_type_name(checkpoint.gguf->header.tensor(kInputTable)->type);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  return name;
}

bool has_id_map(const Checkpoint& checkpoint) {
  return checkpoint.gguf ? checkpoint.gguf->header.key(key_of_own_file(kIdMapFile)) != nullptr
                         : std::filesystem::exists(checkpoint.path / kIdMapFile);
}

}  // namespace tokengraft
