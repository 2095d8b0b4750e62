#include "shard_index.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"

#include "open.h"

namespace tokengraft {

namespace fs = std::filesystem;

void require_inside_folder(const std::string& file, const std::string& named_by) {
  const fs::path path(file);
  if (file.empty() || file.find('\0') != std::string::npos || path.is_absolute() ||
      std::ranges::any_of(path, [](const fs::path& part) { return part == ".."; })) {
    fail(ErrorKind::damaged, named_by, " names the file ", in_quotes(file), ", which is outside the model's folder.");
  }
}

Checkpoint open_shards(const fs::path& index, const OpenOptions& options) {
  const auto json = parse_json(read_text(index), concat(index));
  if (!json.contains("weight_map") || !json["weight_map"].is_object() ||
      !std::ranges::all_of(json["weight_map"], &Json::is_string)) {
    fail(ErrorKind::damaged, index, " needs a weight_map from tensor names to file names.");
  }
  Checkpoint all{.format = "safetensors"};
  std::set<std::string> files;
  for (const auto& [name, file] : json["weight_map"].items()) {
    require_inside_folder(file, concat(index));
    files.insert(all.shard_of[name] = fs::path(file.get<std::string>()).lexically_normal());
  }

  for (const auto& file : files) {
    auto shard = open_file(index.parent_path() / file, options);
    all.format = shard.format;
    all.metadata.merge(shard.metadata);
    for (auto& [name, tensor] : shard.tensors) {
      // transformers loads every tensor of a shard, listed or not.
      if (all.shard_of.try_emplace(name, file).first->second == file) all.tensors.emplace(name, std::move(tensor));
    }
  }
  for (const auto& [name, file] : all.shard_of) {
    if (!all.tensors.contains(name))
      fail(ErrorKind::damaged, index, " places ", in_quotes(name), " in ", in_quotes(file),
           ", which does not hold it.");
  }
  return all;
}

std::string shard_index_text(const TensorMap& tensors, const std::map<std::string, std::string>& shard_of) {
  std::uint64_t total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.bytes().size();
  return Json{{"metadata", {{"total_size", total}}}, {"weight_map", shard_of}}.dump(2) + '\n';
}

}  // namespace tokengraft
