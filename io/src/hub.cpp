#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <set>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tokengraft/core/error.h"

#include "open.h"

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

fs::path cache_folder() {
  const auto variable = [](const char* name) {
    return fs::path(std::getenv(name) != nullptr ? std::getenv(name) : "");
  };
  for (const auto& [name, below] : {std::pair("HF_HUB_CACHE", ""),
                                    {"HUGGINGFACE_HUB_CACHE", ""},
                                    {"HF_HOME", "hub"},
                                    {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (!variable(name).empty()) return variable(name) / below;
  }
  return variable("HOME") / ".cache/huggingface/hub";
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

  /// Whether no config or tokenizer file is missing, as far as the cache's own records tell.
  [[nodiscard]] bool has_small_files() const {
    const auto listing = folder_ / "trees" / (commit_ + ".json");
    const auto tree = fs::exists(listing) ? parse_json(read_text(listing), concat(listing)) : Json();
    if (tree.contains("files")) {
      for (const auto& item : tree["files"].items()) {
        const fs::path file(item.key());
        const auto ending = file.extension();
        const bool small = (ending == ".json" && !item.key().ends_with(".index.json")) || ending == ".txt" ||
                           ending == ".jinja" || ending == ".model";
        if (small && !file.has_parent_path() && !has(file)) return false;
      }
      return true;
    }
    const auto settled = [&](const char* file) {
      return has(file) || fs::exists(folder_ / ".no_exist" / commit_ / file);
    };
    return has("config.json") && settled("tokenizer.json") && settled("tokenizer_config.json");
  }

 private:
  fs::path folder_;
  std::string commit_;
};

/// Runs `hf download` with no shell. Returns what went wrong, with the command to run by hand; empty if nothing did.
std::string download(const std::string& name, const std::vector<std::string>& patterns) {
  std::vector<std::string> words = {"hf", "download", name, "--exclude", "*/*"};
  for (const auto& pattern : patterns) words.insert(words.end(), {"--include", pattern});
  std::string command;
  std::vector<char*> arguments;
  for (auto& word : words) {
    command += ' ' + (word.find('*') == std::string::npos ? word : in_quotes(word));
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);  // Our stdout may be one JSON object.
  pid_t child = 0;
  const int refused = posix_spawnp(&child, "hf", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (refused != 0) return "The 'hf' program is not on PATH. Install huggingface_hub, then run:\n " + command;
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? "" : "This download failed:\n " + command;
}

}  // namespace

fs::path resolve_hub_name(const std::string& name, const OpenOptions& options) {
  if (!is_hub_name(name)) fail(ErrorKind::not_found, in_quotes(name), " does not exist.");
  const auto lacks_weights = [&] { return options.weights && !CacheEntry(name).has_weights(); };

  std::string problem;
  if (lacks_weights() || !CacheEntry(name).has_small_files()) {
    std::vector<std::string> patterns = {"*.json", "*.txt", "*.jinja", "*.model", "*.py", "LICENSE*"};
    if (lacks_weights()) patterns.insert(patterns.end(), {"model*.safetensors", "adapter_model.safetensors"});
    problem = download(name, patterns);
    if (problem.empty() && lacks_weights()) problem = download(name, {"pytorch_model*.bin"});
  }

  const CacheEntry entry(name);
  if (!problem.empty()) {
    if (lacks_weights() || !entry.has(".")) {
      fail(ErrorKind::not_found, in_quotes(name),
           " does not exist as a file or folder, and the Hugging Face cache has no whole model of that name. ",
           problem);
    }
    warn(concat("The cached copy of ", name, " may lack config or tokenizer files. ", problem));
  }
  return entry.snapshot();
}

}  // namespace tokengraft
