#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/io/bytes.h"
#include "tokengraft/io/output.h"
#include "tokengraft/io/safetensors.h"

namespace tokengraft {

/// What a BLZT file does not say of itself. Other formats ignore it.
struct BlztOptions {
  std::optional<std::string> vocab;    ///< The path of its vocab.json. Without one it has no tokenizer.
  std::optional<std::string> variant;  ///< "plain", "rope" or "scaled". Version 3 needs it; the others have a default.
  std::string grouping = "blocks";     ///< Which query heads share a key head: "blocks" or "cyclic".
};

struct OpenOptions {
  /// False where only the config or the tokenizer is wanted: the weights are neither opened nor downloaded.
  bool weights = true;
  BlztOptions blzt;
  bool values = true;  ///< False where only the weights' names and shapes are wanted.
};

/// Says how the edit that wrote a folder moved the ids. It is true of no later folder, so it is not opened.
inline constexpr const char* kIdMapFile = "id_map.json";

/// Names that all stand for one stored tensor.
struct SharedBank {
  std::string tensor;
  std::string alias_prefix;  ///< Every alias starts with it.
  std::set<std::string> aliases;
};

struct GgufSource;

/// Any stored model or tensor file: named lazy tensors, and the files that travel with them.
/// It is a value: change a copy and `save` it. Nothing ever writes to the source.
struct Checkpoint {
  /// Opens a folder, a single file or a Hugging Face name, reading headers only.
  static Checkpoint open(const std::string& source, const OpenOptions& options = {});

  std::string name;            ///< As it was named to `open`.
  std::filesystem::path path;  ///< Absolute.
  std::string format;          ///< Of the weights: "safetensors", "pt", "gguf" or "blzt".
  TensorMap tensors;
  Metadata metadata;                            ///< Of the safetensors files.
  std::map<std::string, std::string> shard_of;  ///< Tensor to file name; empty unless the weights are sharded.
  std::map<std::string, Bytes> files;           ///< The model's other files, by relative path.
  std::vector<std::string> other_weights;       ///< Second copies of the weights (ONNX, Flax), which are not saved.
  std::optional<SharedBank> bank;               ///< Its aliases are not in `tensors`.
  std::vector<std::filesystem::path> other_sources;  ///< Read beside `path`, and as safe from being written over.
  std::vector<std::string>
      foreign_files;  ///< The files and subfolders that are no part of the model, and are not saved.
  std::vector<std::string>
      marked_files;  ///< Those of `files` that are stored with a byte-order mark, which `files` lacks.

  /// Null unless it was opened from a GGUF file. `tensors` and `files` are then the model as transformers would hold
  /// it, and a quantised tensor is widened to F32 as it is read.
  std::shared_ptr<const GgufSource> gguf;

  /// `path` and `other_sources`.
  [[nodiscard]] std::vector<std::filesystem::path> sources() const;

  /// Resolves an alias. Throws, listing similar names, if there is no such tensor.
  [[nodiscard]] const LazyTensor& tensor(const std::string& tensor_name) const;

  /// The content of one of `files`, if it is there.
  [[nodiscard]] std::optional<std::string> text(const std::string& file) const;

  /// One of `files` as a JSON object; an empty object if it is not there.
  [[nodiscard]] OrderedJson config(const std::string& file = "config.json") const;

  void set_config(const OrderedJson& value, const std::string& file = "config.json");
};

struct SaveOptions {
  bool force = false;  ///< Replace a model that is in the target folder. Its other files stay.
  bool sync = true;    ///< Flush to disk before the target appears.
  bool link = false;   ///< Hard-link the shards that did not change instead of copying them.
};

/// Streams `checkpoint` into a model folder with safetensors weights, sharded as it was.
void save(const Checkpoint& checkpoint, const std::filesystem::path& folder, const SaveOptions& options = {});

/// The refusals of `save`, for callers who want them before long work or in a dry run.
void check_target(const std::filesystem::path& folder, const Checkpoint& checkpoint, const SaveOptions& options);

}  // namespace tokengraft
