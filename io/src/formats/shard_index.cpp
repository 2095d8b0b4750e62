#include "formats/shard_index.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"

#include "formats/open.h"
#include "formats/shared_bank.h"

namespace tokengraft {

namespace fs = std::filesystem;

namespace {

std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

/// Whether a tensor that no shard holds is one of the model's. A tied head, a buffer or a name of the past is not.
bool is_needed(const std::string& name, const TensorMap& held) {
  const auto ends_so = [&](const char* ending) { return name.ends_with(ending); };
  if (std::ranges::any_of(
          std::array{"embed_tokens.weight", "wte.weight", "word_embeddings.weight", "model.norm.weight"}, ends_so))
    return std::ranges::none_of(held, [](const auto& item) { return item.first.ends_with("shared.weight"); });
  const auto kind = without_digits(name);
  return std::ranges::any_of(held, [&](const auto& item) { return without_digits(item.first) == kind; });
}

}  // namespace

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
  const auto checked = [&](const std::string& file) {
    require_inside_folder(file, concat(index));
    return fs::path(file).lexically_normal().string();
  };
  for (const auto& [name, file] : json["weight_map"].items()) all.shard_of[name] = checked(file);
  if (auto indexed = read_shared_bank(json, concat(index))) {
    const std::string file = checked(indexed->file);
    all.bank = std::move(indexed->bank);
    if (all.shard_of.try_emplace(all.bank->tensor, file).first->second != file) {
      fail(ErrorKind::damaged, index, " places ", in_quotes(all.bank->tensor),
           " in another file than its canonical_bank.");
    }
    for (const auto& alias : all.bank->aliases) all.shard_of.erase(alias);
    require_resolves_inside(index, index.parent_path());
  }

  std::set<std::string> files;
  std::map<std::string, std::string> found_in;
  for (const auto& item : all.shard_of) files.insert(item.second);
  for (const auto& file : files) {
    const fs::path& path = all.other_sources.emplace_back(index.parent_path() / file);
    if (all.bank) require_resolves_inside(path, index.parent_path());
    auto shard = open_file(path, options);
    all.format = shard.format;
    all.metadata.merge(shard.metadata);
    for (auto& [name, tensor] : shard.tensors) {
      if (all.bank && all.bank->aliases.contains(name)) continue;
      // transformers loads every tensor of a shard, wherever the index places it. Of two copies, the one placed counts.
      const auto placed = all.shard_of.find(name);
      if (all.tensors.contains(name) && (placed == all.shard_of.end() || placed->second != file)) continue;
      all.tensors[name] = std::move(tensor);
      found_in[name] = file;
    }
  }
  std::vector<std::string> absent;
  for (const auto& [name, file] : all.shard_of) {
    if (all.tensors.contains(name)) continue;
    if (all.bank || is_needed(name, all.tensors))
      fail(ErrorKind::damaged, index, " places ", in_quotes(name), " in ", in_quotes(file),
           ", which does not hold it, and nor does another shard.");
    absent.push_back(name);
  }
  if (!absent.empty()) notify(concat(index, " is stale: no shard holds ", some_of(absent), "."));
  all.shard_of = std::move(found_in);

  return all;
}

std::string shard_index_text(const Checkpoint& checkpoint, const std::map<std::string, std::string>& shard_of) {
  std::uint64_t total = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) total += tensor.bytes().size();
  Json index = {{"metadata", {{"total_size", total}}}, {"weight_map", shard_of}};
  if (checkpoint.bank) write_shared_bank(*checkpoint.bank, index);
  return index.dump(2) + '\n';
}

}  // namespace tokengraft
