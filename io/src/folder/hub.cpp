#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <set>

#include <fnmatch.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/tokenizer_files.h"

#include "formats/open.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// "name" or "owner/name", by the Hub's rules, and not ending as a checkpoint file does.
bool is_hub_name(const std::string& name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  static const std::set<std::string> file_endings = {".safetensors", ".pt", ".pth", ".bin", ".json", ".gguf"};
  return !name.empty() && std::ranges::count(name, '/') <= 1 && name.find("..") == std::string::npos &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.' || c == '/'; }) &&
         is_word(name.front()) && is_word(name.back()) && !file_endings.contains(fs::path(name).extension());
}

std::string variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

/// With a leading ~ or $NAME expanded, as huggingface_hub does.
fs::path expanded(const fs::path& path) {
  auto first = path.begin()->string();
  if (first != "~" && !first.starts_with('$')) return path;
  std::erase_if(first, [](char c) { return c == '$' || c == '{' || c == '}'; });
  const auto value = variable(first == "~" ? "HOME" : first);
  return value.empty() ? path : value / path.lexically_relative(*path.begin());
}

fs::path cache_folder() {
  for (const auto& [name, below] : {std::pair("HF_HUB_CACHE", ""),
                                    {"HUGGINGFACE_HUB_CACHE", ""},
                                    {"HF_HOME", "hub"},
                                    {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (!variable(name).empty()) return expanded(variable(name)) / below;
  }
  return fs::path(variable("HOME")) / ".cache/huggingface/hub";
}

/// A model's folder in the cache, as it is now.
class CacheEntry {
 public:
  explicit CacheEntry(std::string name) {
    if (const auto slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
    folder_ = cache_folder() / ("models--" + name);
    if (fs::exists(folder_ / "refs/main")) std::istringstream(read_text(folder_ / "refs/main")) >> commit_;
  }

  [[nodiscard]] fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  [[nodiscard]] bool has(const std::string& file) const { return !commit_.empty() && fs::exists(snapshot() / file); }

  [[nodiscard]] bool has_weights() const {
    for (const std::string file : {"model.safetensors", "pytorch_model.bin"}) {
      if (has(file)) return true;
      if (!has(file + ".index.json")) continue;
      const auto index = snapshot() / (file + ".index.json");
      const auto json = parse_json(read_text(index), concat(index));
      // Opening the index reports what is wrong with a malformed one.
      if (!json.contains("weight_map") ||
          std::ranges::all_of(json["weight_map"], [&](const Json& shard) { return !shard.is_string() || has(shard); }))
        return true;
    }
    return has("adapter_model.safetensors");
  }

  /// The model's files that are missing, its weights aside. Nothing if the cache has no list of them.
  [[nodiscard]] std::optional<std::vector<std::string>> missing_files() const {
    const auto listing = folder_ / "trees" / (commit_ + ".json");
    const auto tree = fs::exists(listing) ? parse_json(read_text(listing), concat(listing)) : Json();
    if (!tree.contains("files")) return std::nullopt;
    const ModelFiles rule(snapshot());
    const auto top = ModelFiles::top_patterns();
    const auto nested = rule.subfolder_patterns();
    std::vector<std::string> missing;
    for (const auto& item : tree["files"].items()) {
      const auto& file = item.key();
      const auto is_match = [&](const std::string& glob) { return ::fnmatch(glob.c_str(), file.c_str(), 0) == 0; };
      if (std::ranges::any_of(fs::path(file).has_parent_path() ? nested : top, is_match) && !has(file))
        missing.push_back(file);
    }
    return missing;
  }

  /// With no list, only a download of the whole brings the card.
  [[nodiscard]] bool seems_complete() const {
    const auto missing = missing_files();
    return missing ? missing->empty() : has("README.md") && lacking_part().empty();
  }

  /// A file without which the model would load as another one, or not at all. Empty if none is known to be missing.
  [[nodiscard]] std::string lacking_part() const {
    const ModelFiles rule(snapshot());
    if (const auto missing = missing_files()) {
      const auto part = std::ranges::find_if(*missing, [&](const std::string& file) {
        return rule.role_of(file) == FileRole::part || rule.role_of(file) == FileRole::code;
      });
      return part == missing->end() ? "" : *part;
    }
    for (const auto& stage : rule.stages()) {
      if (stage.find("Normalize") == std::string::npos && !has(stage)) return stage + '/';
    }
    // transformers fetches a file at a time, and notes those that it asked for in vain.
    if (!fs::exists(folder_ / ".no_exist" / commit_)) return "";
    const auto settled = [&](const char* file) {
      return has(file) || fs::exists(folder_ / ".no_exist" / commit_ / file);
    };
    if (!settled(kTokenizerConfigFile)) return kTokenizerConfigFile;
    const auto config = has("config.json") ? read_text(snapshot() / "config.json") : "";
    const bool has_no_head =
        config.find("Model\"") != std::string::npos && config.find("HeadModel\"") == std::string::npos;
    return has_no_head && !settled("modules.json") ? "modules.json" : "";
  }

 private:
  fs::path folder_;
  std::string commit_;
};

bool start(std::vector<std::string>& words, pid_t& child) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (auto& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);  // Our stdout may be one JSON object.
  const int refused = posix_spawnp(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return refused == 0;
}

/// Runs `hf download` with no shell. Returns what went wrong, with the command to run by hand; empty if nothing did.
std::string download(const std::string& name, const std::vector<std::string>& patterns, bool in_subfolders = false) {
  std::vector<std::string> words = {"hf", "download", name};
  if (!in_subfolders) words.insert(words.end(), {"--exclude", "*/*"});
  for (const auto& pattern : patterns) words.insert(words.end(), {"--include", pattern});
  const auto command = " hf download " + name;
  pid_t child = 0;
  if (!start(words, child)) {
    // The Python package says which interpreter has huggingface_hub, as its environment need not be on PATH.
    words.front() = "huggingface_hub.cli.hf";
    words.insert(words.begin(), {variable("TOKENGRAFT_PYTHON"), "-P", "-m"});
    if (!start(words, child)) return "The 'hf' program is not on PATH. Install huggingface_hub, then run:\n " + command;
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? "" : "This download failed:\n " + command;
}

/// Returns what went wrong; empty if nothing did.
std::string complete(const std::string& name, bool weights) {
  const auto lacks_weights = [&] { return weights && !CacheEntry(name).has_weights(); };
  auto patterns = ModelFiles::top_patterns();
  if (lacks_weights()) patterns.insert(patterns.end(), {"model*.safetensors*", "adapter_model.safetensors"});
  auto problem = download(name, patterns);
  if (problem.empty() && lacks_weights()) problem = download(name, {"model*.safetensors*"});  // Of a newer revision.
  if (problem.empty() && lacks_weights()) problem = download(name, {"pytorch_model*.bin*"});
  const CacheEntry entry(name);
  if (const auto missing = entry.missing_files(); problem.empty() && (!missing || !missing->empty()))
    problem = download(name, ModelFiles(entry.snapshot()).subfolder_patterns(), /*in_subfolders=*/true);
  return problem;
}

bool is_offline() {
  const auto value = lower_case(variable("HF_HUB_OFFLINE"));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace

fs::path resolve_hub_name(const std::string& name, const OpenOptions& options) {
  const auto absent = concat(in_quotes(name), " does not exist: there is no such folder or file");
  if (!is_hub_name(name)) fail(ErrorKind::not_found, absent, ".");
  const auto lacks_weights = [&] { return options.weights && !CacheEntry(name).has_weights(); };
  if (!lacks_weights() && CacheEntry(name).seems_complete()) return CacheEntry(name).snapshot();

  if (!CacheEntry(name).has(".")) {
    if (fs::is_directory(fs::path(name).parent_path()))
      fail(ErrorKind::not_found, absent, ". If it is a Hugging Face name, first run: hf download ", name);
    if (!is_offline()) notify(absent + ", so it is taken for a Hugging Face name.");
  }
  const auto problem = is_offline() ? "HF_HUB_OFFLINE forbids a download." : complete(name, options.weights);
  const CacheEntry entry(name);
  if (!entry.has(".") || (!problem.empty() && lacks_weights()))
    fail(ErrorKind::not_found, absent, ", and the Hugging Face cache has no whole model of that name. ", problem);
  if (const auto part = problem.empty() ? "" : entry.lacking_part(); !part.empty()) {
    fail(ErrorKind::not_found, "The cached copy of ", name, " is partial: it lacks ", in_quotes(part), ". ", problem,
         "\nTo use it as it is, name its folder, ", entry.snapshot(), ".");
  }
  return entry.snapshot();
}

}  // namespace tokengraft
