#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/model_files.h"

#include "formats/open.h"
#include "hub/hf_program.h"
#include "hub/missing_files.h"
#include "hub/variable.h"

namespace tokengraft {
namespace {

bool is_spelled_for_hub(const std::string& text) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !text.empty() && text.find("..") == std::string::npos && is_word(text.front()) && is_word(text.back()) &&
         std::ranges::all_of(text, [&](char c) { return is_word(c) || c == '-' || c == '.' || c == '/'; });
}

/// "name" or "owner/name", perhaps with "@revision", and not ending as a checkpoint file does.
std::optional<HubName> parse_hub_name(const std::string& text) {
  static const std::set<std::string> file_endings = {".safetensors", ".pt", ".pth", ".bin", ".json", ".gguf"};
  const auto at = text.find('@');
  HubName name{text.substr(0, at)};
  if (at != std::string::npos) name.revision = text.substr(at + 1);
  const bool is_valid = is_spelled_for_hub(name.model) && is_spelled_for_hub(name.revision) &&
                        std::ranges::count(name.model, '/') <= 1 &&
                        !file_endings.contains(std::filesystem::path(text).extension());
  return is_valid ? std::optional(name) : std::nullopt;
}

/// What is to be fetched depends on what has come: an index names its shards, and modules.json its stages.
class ModelDownload {
 public:
  explicit ModelDownload(HubName name) : name_(std::move(name)) {}

  /// Returns what went wrong; empty if nothing did.
  std::string run(bool weights) {
    const auto lacks_weights = [&] { return weights && cached_weights_file(entry()).empty(); };
    const std::vector<std::string> safetensors = {"model.safetensors", "model.safetensors.index.json",
                                                  "adapter_model.safetensors"};
    fetch(lacks_weights() ? safetensors : std::vector<std::string>());
    if (lacks_weights()) fetch(safetensors);  // The first call may have moved on to a newer commit.
    if (lacks_weights()) fetch({"pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin"});
    auto shards = weights ? missing_shards(entry()) : std::vector<std::string>();
    std::ranges::transform(shards, shards.begin(), literal_glob);
    fetch(shards);
    return problem_;
  }

 private:
  [[nodiscard]] CacheEntry entry() const { return CacheEntry(name_); }

  /// Asks for `globs` and the model's other files, unless all were asked for already.
  void fetch(std::vector<std::string> globs) {
    for (const auto& more : {ModelFiles::top_patterns(), ModelFiles(entry().snapshot()).subfolder_patterns()})
      globs.insert(globs.end(), more.begin(), more.end());
    const auto known = asked_.size();
    asked_.insert(globs.begin(), globs.end());
    if (problem_.empty() && asked_.size() > known) problem_ = download_files(name_, globs);
  }

  HubName name_;
  std::set<std::string> asked_;
  std::string problem_;
};

bool is_offline() {
  const auto value = lower_case(variable("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

bool has_whole_weights(const CacheEntry& entry) {
  return !cached_weights_file(entry).empty() && missing_shards(entry).empty();
}

/// Returns what went wrong; empty if the copy is now as whole as the Hub's.
std::string complete(const HubName& name, bool weights) {
  if (is_offline()) return "HF_HUB_OFFLINE forbids a download.";
  const auto problem = ModelDownload(name).run(weights);
  const CacheEntry entry(name);
  if (!problem.empty() || (doubtful_part(entry).empty() && (!weights || has_whole_weights(entry)))) return problem;
  constexpr std::array kSmallFiles = {"config.json", "adapter_config.json", "modules.json",  "tokenizer_config.json",
                                      "README.md",   ".gitattributes",      "tokenizer.json"};
  const auto* const file = std::ranges::find_if(kSmallFiles, [&](const char* small) { return entry.has(small); });
  return file != kSmallFiles.end() && hub_answers(name, *file) ? "" : "The Hub is out of reach, or refuses access.";
}

}  // namespace

std::filesystem::path resolve_hub_name(const std::string& text, const OpenOptions& options) {
  const auto absent = concat(in_quotes(text), " does not exist: there is no such folder or file");
  const auto name = parse_hub_name(text);
  if (!name) fail(ErrorKind::not_found, absent, ".");
  const auto lacks_weights = [&](const CacheEntry& entry) { return options.weights && !has_whole_weights(entry); };
  const CacheEntry cached(*name);
  if (!lacks_weights(cached) && seems_complete(cached)) return cached.snapshot();

  if (!cached.has(".")) {
    if (std::filesystem::is_directory(std::filesystem::path(name->model).parent_path()))
      fail(ErrorKind::not_found, absent, ". If it is a Hugging Face name, first run: hf download ", name->model);
    if (!is_offline()) notify(absent + ", so it is taken for a Hugging Face name.");
  }
  const auto problem = complete(*name, options.weights);
  const CacheEntry entry(*name);
  if (!entry.has(".") || (!problem.empty() && lacks_weights(entry)))
    fail(ErrorKind::not_found, absent, ", and the Hugging Face cache has no whole model of that name. ", problem);
  if (problem.empty()) return entry.snapshot();
  // With HF_HUB_OFFLINE the user says that the cache should do, so only a sign of a lack counts.
  if (const auto part = is_offline() ? lacking_part(entry) : doubtful_part(entry); !part.empty()) {
    fail(ErrorKind::not_found, "The cached copy of ", text, entry.listing() ? " is" : " seems to be",
         " partial: it lacks ", in_quotes(part), ". ", problem, "\nTo use it as it is, name its folder, ",
         entry.snapshot(), ".");
  }
  return entry.snapshot();
}

}  // namespace tokengraft
