#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/model_files.h"

#include "bytes/closed_file.h"
#include "formats/open.h"
#include "formats/shard_index.h"
#include "formats/shared_bank.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// Other programs stumble over a byte-order mark, so it does not travel.
void add_part(Checkpoint& checkpoint, const fs::path& path, const std::string& name, FileRole role) {
  Bytes content({std::make_shared<ClosedFile>(path), 0, fs::file_size(path)});
  const auto ending = path.extension();
  const bool is_text = role == FileRole::part && (ending == ".json" || ending == ".jinja" || ending == ".txt");
  const auto start = is_text ? content.slice(0, std::min<std::uint64_t>(content.size(), 3)).text() : "";
  if (const auto mark = start.size() - without_bom(start).size(); mark > 0) {
    content = content.slice(mark, content.size() - mark);
    checkpoint.marked_files.push_back(name);
  }
  checkpoint.files[name] = std::move(content);
}

/// Sorts what lies in `below`, the weights in use aside, into `files`, `other_weights` and `foreign_files`.
/// Links to files are followed, as the Hugging Face cache needs. A link to a folder is followed for a stage alone.
void add_side_files(Checkpoint& checkpoint, const fs::path& folder, const fs::path& below, const ModelFiles& rule,
                    const std::set<std::string>& own_weights) {
  for (const auto& entry : std::set<fs::directory_entry>(fs::directory_iterator(folder / below), {})) {
    const std::string name = below / entry.path().filename();
    if (name == ".git" || name == ".cache" || name.ends_with(".tokengraft-partial") || own_weights.contains(name))
      continue;
    if (entry.is_directory() && rule.reaches_into(name) && (!entry.is_symlink() || rule.stages().contains(name))) {
      add_side_files(checkpoint, folder, name, rule, own_weights);
      continue;
    }
    const auto role = entry.is_directory() ? FileRole::foreign : rule.role_of(name);
    if (role == FileRole::weights || role == FileRole::weights_copy) {
      checkpoint.other_weights.push_back(name);
    } else if (role == FileRole::foreign || (role != FileRole::part && !entry.is_regular_file())) {
      checkpoint.foreign_files.push_back(entry.is_directory() ? name + '/' : name);
    } else if (!entry.is_regular_file()) {
      fail(ErrorKind::damaged, entry.path(), " is part of the model, but is a broken link or a special file.");
    } else {
      if (checkpoint.bank) require_resolves_inside(entry.path(), folder);
      add_part(checkpoint, entry.path(), name, role);
    }
  }
}

std::string find_weights(const fs::path& folder) {
  if (is_shared_bank_index(folder / kIndexFile)) return kIndexFile;  // One of its files may be model.safetensors.
  for (const char* name : kWeightFiles) {
    if (fs::exists(fs::symlink_status(folder / name))) return name;
  }
  std::vector<std::string> candidates;
  std::set<fs::path> ggufs;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") candidates.push_back(entry.path().filename());
    if (entry.path().extension() == ".gguf") ggufs.insert(entry.path());
  }
  if (candidates.size() == 1) return candidates.front();
  fail(ErrorKind::not_found, folder,
       " holds no weights: expected model.safetensors, pytorch_model.bin, or the index of either's shards.",
       ggufs.empty() ? "" : concat(" To open a GGUF file, name the file itself, as ", *ggufs.begin(), "."));
}

}  // namespace

Checkpoint open_weights(const fs::path& path, const OpenOptions& options) {
  return path.string().ends_with(".index.json") ? open_shards(path, options) : open_file(path, options);
}

Checkpoint open_folder(const fs::path& folder, const OpenOptions& options) {
  Checkpoint checkpoint;
  std::set<std::string> own_weights;
  if (options.weights) {
    const auto name = find_weights(folder);
    checkpoint = open_weights(folder / name, options);
    if (name.starts_with("adapter_model.")) {
      for (const auto& item : checkpoint.tensors) checkpoint.shard_of[item.first] = name;
    }
    own_weights.insert(name);
    for (const auto& item : checkpoint.shard_of) own_weights.insert(item.second);
  }
  add_side_files(checkpoint, folder, "", ModelFiles(folder), own_weights);
  checkpoint.files.erase(kIdMapFile);
  // By its text, since a damaged config must still open, for `doctor` to name it.
  if (options.weights &&
      checkpoint.text("config.json").value_or("").find("\"transformers_weights\"") != std::string::npos) {
    fail(ErrorKind::unsupported, folder / "config.json", " names its weights in transformers_weights. ",
         "Rename that file to model.safetensors, or its index to ", kIndexFile, ", and remove the key.");
  }
  return checkpoint;
}

}  // namespace tokengraft
