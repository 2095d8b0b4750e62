#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "tokengraft/io/checkpoint.h"
#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// An adapter as PEFT stores it. Like a Checkpoint it is a value, and its tensors are read when they are needed.
struct AdapterFiles {
  /// Opens a folder that we or PEFT wrote. An option or a tensor that we lack is refused by name.
  static AdapterFiles open(const std::string& source);

  /// Shares `adapter`'s tensors. Takes from `base` its name and its tokenizer, if it has them.
  static AdapterFiles of(const Adapter& adapter, const Checkpoint& base = {});

  std::filesystem::path path;                    ///< Empty unless it was opened.
  OrderedJson config;                            ///< adapter_config.json
  TensorMap tensors;                             ///< adapter_model.safetensors
  std::map<std::string, Bytes> tokenizer_files;  ///< Those that it was trained with.

  /// Every file of its folder, by name.
  [[nodiscard]] std::map<std::string, Bytes> contents() const;
};

/// `folder` may exist: each file appears whole, and other files are untouched.
void save(const AdapterFiles& adapter, const std::filesystem::path& folder, const WriteOptions& options = {});
void save(const Adapter& adapter, const std::filesystem::path& folder, const WriteOptions& options = {});

/// `base`, with the adapter's tokenizer and room for its rows if the adapter brings tokens that `base` lacks.
/// Throws, giving both sizes, if the vocabularies differ at an id for which the adapter has no rows.
Checkpoint fit_base(const Checkpoint& base, const AdapterFiles& adapter);

/// Attaches a stored adapter, in evaluation mode. On an error the model is as it was.
std::shared_ptr<Adapter> load_adapter(const std::shared_ptr<Decoder>& model, const AdapterFiles& adapter);

}  // namespace tokengraft
