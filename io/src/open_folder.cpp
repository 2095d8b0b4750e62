#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "tokengraft/core/error.h"

#include "open.h"
#include "shard_index.h"
#include "shared_bank.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// In the order in which transformers prefers them.
constexpr std::array kWeightFiles = {"model.safetensors",         "model.safetensors.index.json",
                                     "pytorch_model.bin",         "pytorch_model.bin.index.json",
                                     "adapter_model.safetensors", "adapter_model.bin"};

/// Opens its file for each read: a folder may hold more files than a process may have open.
class ClosedFile final : public ByteSource {
 public:
  explicit ClosedFile(fs::path path) : path_(std::move(path)) {}
  void read(std::uint64_t offset, std::span<std::byte> out) const override { InputFile(path_).read(offset, out); }

 private:
  fs::path path_;
};

/// Whether the name says that the file holds a model's weights, or an optimiser's state for them.
bool holds_weights(const fs::path& file) {
  static const std::set<std::string> always = {".h5",   ".msgpack", ".ot",      ".onnx", ".onnx_data",
                                               ".gguf", ".tflite",  ".mlmodel", ".ckpt", ".nemo"};
  static const std::set<std::string> by_name = {".safetensors", ".bin", ".pt", ".pth", ".npz", ".xml"};
  const std::string name = file.filename();
  if (always.contains(file.extension())) return true;
  if (!by_name.contains(file.extension()) && !name.ends_with(".index.json")) return false;
  return std::ranges::any_of(
      std::array{"model", "pytorch_model", "tf_model", "flax_model", "openvino_", "consolidated", "optimizer"},
      [&](const char* start) { return name.starts_with(start); });
}

/// sentence-transformers keeps its later stages, with weights of their own, in folders such as 2_Dense.
bool is_pipeline_stage(const fs::path& folder) {
  return std::isdigit(static_cast<unsigned char>(folder.filename().string().front())) != 0 &&
         fs::exists(folder.parent_path() / "modules.json");
}

/// Every file under `folder`. Links to files are followed; links to folders are not, as they can form a cycle.
void list_files(const fs::path& folder, std::vector<fs::path>& files) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name == ".git" || name == ".cache" || name.ends_with(".tokengraft-partial")) continue;
    if (entry.is_regular_file()) {
      files.push_back(entry.path());
    } else if (entry.is_directory() && !entry.is_symlink()) {
      list_files(entry.path(), files);
    } else {
      warn(concat(entry.path(), " is ignored: it is a broken link, a link to a folder, or a special file."));
    }
  }
}

/// Sorts the folder's files, `own_weights` aside, into `files` and `other_weights`.
void add_side_files(Checkpoint& checkpoint, const fs::path& folder, const std::set<std::string>& own_weights) {
  std::vector<fs::path> paths;
  list_files(folder, paths);
  std::erase_if(paths, [&](const fs::path& path) { return own_weights.contains(path.lexically_relative(folder)); });
  const auto top_of = [&](const fs::path& path) { return path.lexically_relative(folder).begin()->string(); };

  // A subfolder with weights, such as onnx/, is a whole second model, with a config and a tokenizer of its own.
  std::set<std::string> copies;
  for (const auto& path : paths) {
    if (holds_weights(path) && !is_pipeline_stage(folder / top_of(path))) copies.insert(top_of(path));
  }
  checkpoint.other_weights.assign(copies.begin(), copies.end());
  for (const auto& path : paths) {
    if (copies.contains(top_of(path))) continue;
    if (checkpoint.bank) require_resolves_inside(path, folder);
    checkpoint.files[path.lexically_relative(folder)] =
        Bytes({std::make_shared<ClosedFile>(path), 0, fs::file_size(path)});
  }
}

std::string find_weights(const fs::path& folder) {
  if (is_shared_bank_index(folder / kIndexFile)) return kIndexFile;  // One of its files may be model.safetensors.
  for (const char* name : kWeightFiles) {
    if (fs::exists(fs::symlink_status(folder / name))) return name;
  }
  std::vector<std::string> candidates;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") candidates.push_back(entry.path().filename());
  }
  if (candidates.size() == 1) return candidates.front();
  fail(ErrorKind::not_found, folder,
       " holds no weights: expected model.safetensors, pytorch_model.bin, or the index of either's shards.");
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
  add_side_files(checkpoint, folder, own_weights);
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
