#include "hub/missing_files.h"

#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/open.h"
#include "formats/shared_bank.h"

namespace tokengraft {
namespace {

constexpr const char* kStageList = "modules.json";

/// Every model on the Hub has it, and no library asks for it: only a download by globs brings it.
constexpr const char* kSignOfWholeDownload = ".gitattributes";

/// Those of `files` that belong to the model and are not there.
std::vector<std::string> absent_among(std::vector<std::string> files, const CacheEntry& entry) {
  const auto top = ModelFiles::top_patterns();
  const auto nested = ModelFiles(entry.snapshot()).subfolder_patterns();
  std::erase_if(files, [&](const std::string& file) {
    const auto is_match = [&](const std::string& glob) { return ::fnmatch(glob.c_str(), file.c_str(), 0) == 0; };
    return entry.has(file) || std::ranges::none_of(file.find('/') == std::string::npos ? top : nested, is_match);
  });
  return files;
}

/// Whether it is saved as most embedding models are, such as a BertModel.
bool is_saved_without_head(const CacheEntry& entry) {
  const auto config = read_text(entry.snapshot() / "config.json");
  return config.find("Model\"") != std::string::npos && config.find("HeadModel\"") == std::string::npos;
}

/// For a copy with no listing. `suspect` says that it may have been fetched a file at a time.
std::string unsettled_part(const CacheEntry& entry, bool suspect) {
  const ModelFiles rule(entry.snapshot());
  for (const auto& stage : rule.stages()) {
    if (stage.find("Normalize") == std::string::npos && !entry.has(stage)) return stage + '/';
  }
  if (entry.has(kSignOfWholeDownload)) return "";
  if (suspect && !entry.is_settled(kTokenizerConfigFile) && (entry.was_filled_by_file() || !entry.has("README.md")))
    return kTokenizerConfigFile;
  if (!entry.has("config.json") || entry.is_settled(kStageList)) return "";
  // transformers' AutoModel leaves an embedding model's stages behind. Only what generates asks for this file.
  const bool may_embed = suspect && !entry.is_settled("generation_config.json") && !entry.has("README.md");
  return may_embed || is_saved_without_head(entry) ? kStageList : "";
}

}  // namespace

std::string cached_weights_file(const CacheEntry& entry) {
  if (is_shared_bank_index(entry.snapshot() / "model.safetensors.index.json")) return "model.safetensors.index.json";
  const auto* const found = std::ranges::find_if(kWeightFiles, [&](const char* file) { return entry.has(file); });
  return found == kWeightFiles.end() ? "" : *found;
}

std::vector<std::string> missing_shards(const CacheEntry& entry) {
  const auto file = cached_weights_file(entry);
  if (!file.ends_with(".index.json")) return {};
  const auto path = entry.snapshot() / file;
  const auto index = parse_json(read_text(path), concat(path));
  // Opening the index reports what is wrong with a malformed one.
  if (!index.contains("weight_map") || !index["weight_map"].is_object() ||
      !std::ranges::all_of(index["weight_map"], &Json::is_string))
    return {};
  const auto shared = read_shared_bank(index, concat(path));
  std::set<std::string> shards;
  if (shared) shards.insert(shared->file);
  for (const auto& item : index["weight_map"].items()) {
    if (!shared || !shared->bank.aliases.contains(item.key())) shards.insert(item.value().get<std::string>());
  }
  std::erase_if(shards, [&](const std::string& shard) { return entry.has(shard); });
  return {shards.begin(), shards.end()};
}

bool seems_complete(const CacheEntry& entry) {
  if (!entry.has(".")) return false;
  if (const auto files = entry.listing()) return absent_among(*files, entry).empty();
  return (entry.has(kSignOfWholeDownload) || entry.has("README.md")) && doubtful_part(entry).empty();
}

std::string lacking_part(const CacheEntry& entry) {
  const auto files = entry.listing();
  if (!files) return unsettled_part(entry, entry.was_filled_by_file());
  const ModelFiles rule(entry.snapshot());
  for (const auto& file : absent_among(*files, entry)) {
    if (rule.role_of(file) == FileRole::part || rule.role_of(file) == FileRole::code) return file;
  }
  return "";
}

std::string doubtful_part(const CacheEntry& entry) {
  return entry.listing() ? lacking_part(entry) : unsettled_part(entry, /*suspect=*/true);
}

}  // namespace tokengraft
