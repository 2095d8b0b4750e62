#include "hub/cache_entry.h"

#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/io/bytes.h"

#include "hub/variable.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

CacheEntry::CacheEntry(const HubName& name) : commit_(name.revision) {
  auto model = name.model;
  if (const auto slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  folder_ = cache_folder() / ("models--" + model);
  if (const auto ref = folder_ / "refs" / name.revision; fs::is_regular_file(ref))
    std::istringstream(read_text(ref)) >> commit_;
}

std::optional<std::vector<std::string>> CacheEntry::listing() const {
  const auto path = folder_ / "trees" / (commit_ + ".json");
  const auto tree = fs::exists(path) ? parse_json(read_text(path), concat(path)) : Json();
  if (!tree.contains("files")) return std::nullopt;
  std::vector<std::string> files;
  for (const auto& item : tree["files"].items()) files.push_back(item.key());
  return files;
}

bool CacheEntry::is_settled(const std::string& file) const {
  return has(file) || fs::exists(folder_ / ".no_exist" / commit_ / file);
}

bool CacheEntry::was_filled_by_file() const { return fs::exists(folder_ / ".no_exist" / commit_); }

}  // namespace tokengraft
