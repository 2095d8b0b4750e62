#include <algorithm>
#include <set>

#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/tokenizer_update.h"

#include "bytes/system_error.h"
#include "folder/replaced_folder.h"
#include "formats/gguf/read/gguf_source.h"
#include "formats/shard_index.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFile = "model.safetensors";

std::string safetensors_name(const std::string& shard) {
  fs::path name(shard.starts_with("pytorch_") ? shard.substr(shard.find('_') + 1) : shard);
  return name.extension() == ".safetensors" ? name : name.replace_extension(".safetensors");
}

/// Each tensor's file. A tensor that the source did not have joins the last shard.
std::map<std::string, std::string> assign_shards(const Checkpoint& checkpoint) {
  std::string last;
  for (const auto& item : checkpoint.shard_of) last = std::max(last, item.second);
  std::map<std::string, std::string> shard_of;
  for (const auto& item : checkpoint.tensors) {
    const auto found = checkpoint.shard_of.find(item.first);
    shard_of[item.first] =
        last.empty() ? kSingleFile : safetensors_name(found == checkpoint.shard_of.end() ? last : found->second);
  }
  return shard_of;
}

std::set<fs::path> files_behind(const TensorMap& tensors) {
  std::set<const InputFile*> files;
  for (const auto& item : tensors) {
    for (const auto& extent : item.second.bytes().extents()) files.insert(extent.file());
  }
  std::set<fs::path> paths;
  for (const auto* file : files) paths.insert(file != nullptr ? file->path() : fs::path());
  return paths;
}

/// The safetensors file that holds exactly `shard` already, if there is one.
std::optional<fs::path> unchanged_source(const Safetensors& shard) {
  const auto files = files_behind(shard.tensors);
  if (files.size() != 1 || files.begin()->extension() != ".safetensors") return std::nullopt;
  const auto stored = open_safetensors(*files.begin());
  const auto same_range = [](const Extent& a, const Extent& b) { return a.offset == b.offset && a.size == b.size; };
  const auto same_tensor = [&](const auto& a, const auto& b) {
    return a.first == b.first && a.second.dtype() == b.second.dtype() && a.second.shape() == b.second.shape() &&
           std::ranges::equal(a.second.bytes().extents(), b.second.bytes().extents(), same_range);
  };
  if (stored.metadata != shard.metadata || !std::ranges::equal(stored.tensors, shard.tensors, same_tensor))
    return std::nullopt;
  return *files.begin();
}

bool link_unchanged(const Safetensors& shard, const fs::path& target) {
  const auto source = unchanged_source(shard);
  if (!source) return false;
  std::error_code error;
  fs::create_directories(target.parent_path());
  fs::create_hard_link(fs::canonical(*source), target, error);
  if (error) warn(concat("Copying ", source->filename(), ", which cannot be hard-linked: ", error.message(), "."));
  return !error;
}

}  // namespace

void check_target(const fs::path& folder, const Checkpoint& checkpoint, const SaveOptions& options) {
  if (stays_gguf(checkpoint, folder))
    return check_target(folder, WriteOptions{.force = options.force}, checkpoint.sources());
  require_folder_name(folder);
  require_folder_form(checkpoint);
  const auto behind = files_behind(checkpoint.tensors);
  auto sources = checkpoint.sources();
  sources.insert(sources.end(), behind.begin(), behind.end());
  check_target(folder, WriteOptions{.force = options.force}, sources);
  std::vector<std::string> names;
  for (const auto& file : checkpoint.files) names.push_back(file.first);
  with_system_errors("write", [&] { require_room(folder, names); });
}

void save(const Checkpoint& given, const fs::path& folder, const SaveOptions& options) {
  check_target(folder, given, options);
  const WriteOptions write_options{.force = options.force, .sync = options.sync};
  if (stays_gguf(given, folder)) return save_file(rewritten_gguf(given).bytes, folder, write_options);
  const auto checkpoint = with_files_tokenizer_freed(given);
  StagedOutput output(folder, write_options);

  const auto shard_of = assign_shards(checkpoint);
  std::map<std::string, Safetensors> shards;
  for (const auto& [name, tensor] : checkpoint.tensors) shards[shard_of.at(name)].tensors.emplace(name, tensor);

  auto contents = with_own_card(with_true_tokenizer_class(checkpoint)).files;
  if (shards.size() > 1 || checkpoint.bank ||
      !(shards.empty() || shards.contains(kSingleFile) || shards.contains("adapter_model.safetensors"))) {
    contents[kIndexFile] = Bytes::of_text(shard_index_text(checkpoint, shard_of));
  }
  for (auto& [name, shard] : shards) {
    require_inside_folder(name, "The checkpoint");
    shard.metadata = checkpoint.metadata;
    contents.erase(name);
    if (options.link && with_system_errors("link", [&] { return link_unchanged(shard, output.path() / name); }))
      continue;
    shard.metadata.try_emplace("format", "pt");
    contents[name] = safetensors_bytes(shard);
  }

  std::vector<PlannedFile> files;
  for (const auto& [name, content] : contents) {
    require_inside_folder(name, "The checkpoint");
    files.push_back({output.path() / name, content});
  }
  if (files.empty() && shards.empty()) fail(ErrorKind::usage, "The checkpoint holds nothing to save.");
  write_files(files, write_options);
  output.commit();
  constexpr std::size_t kShown = 40;
  const auto& copies = checkpoint.other_weights;
  const auto& foreign = checkpoint.foreign_files;
  if (copies.empty() && foreign.empty()) return;
  notify(concat(
      "Left out",
      copies.empty() ? "" : concat(", as other copies of the weights, which would go stale: ", some_of(copies, kShown)),
      copies.empty() || foreign.empty() ? "" : "; and",
      foreign.empty() ? "" : concat(", as no part of the model: ", some_of(foreign, kShown)), "."));
}

}  // namespace tokengraft
