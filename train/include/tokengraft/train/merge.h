#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "tokengraft/io/convert.h"
#include "tokengraft/train/adapter_files.h"

namespace tokengraft {

struct MergeOptions {
  /// Of every floating-point tensor. By default each keeps its own, unless rounding to that would pass a tenth of the
  /// adapter's change: then f16 if that is enough and a short pass shows room in its range, else f32.
  std::optional<DType> dtype;
  bool rows_only = false;  ///< Merges the token rows alone, and writes any LoRA to the subfolder "lora".
  /// Writes no model, but the adapter as a plain LoRA for `base`, with its token rows as LoRA on the tables.
  bool rows_as_lora = false;
  SaveOptions save;
  /// The rounding of the matrices that the adapter is added to. By default, the one that it trained on.
  std::optional<Quantization> weights;
  /// For a GGUF file, in place of `dtype`. If the base is one too, either applies only to the matrices that change. By
  /// default each of those keeps its type, or gets the narrowest whose rounding is within a tenth of its change.
  GgufQuantization quantization = GgufQuantization::none;
};

/// The rounding is that of the tensors that the adapter changed, from f32 to their stored dtype.
struct MergeReport {
  std::int64_t tensors_changed = 0;
  double largest_rounding = 0;
  double relative_rounding = 0;          ///< The norm of all rounding, over the norm of the adapter's change.
  std::filesystem::path adapter_folder;  ///< Of what was not folded in, if anything.
  DType dtype = DType::F32;              ///< Of the input table, as it was written.
  Quantization weights = Quantization::none;
  /// How far the result's outputs are from those of the base with the adapter, over their size, in a short pass.
  /// Nothing if the decoder cannot run the two.
  std::optional<double> output_error;
  std::string stored_type;  ///< The name of `dtype`, or that of the table's blocks in a GGUF file, such as "Q6_K".
};

/// Writes a plain model folder that computes what `base` does with the adapter. It streams, so it needs little memory,
/// and it works by names, so the decoder need not be able to run the model. The base grows as in `fit_base`.
/// What has no place in the weights, new Engram layers and LLoPA, goes to the subfolder "adapter", which `load_model`
/// runs with the model. A `target` that names a file, such as "m.gguf", is written as `convert` does;
/// but from a GGUF file to a GGUF file, all that the adapter does not change keeps its bytes.
MergeReport merge(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                  const MergeOptions& options = {});

/// What `merge` would write, with weights that are computed as they are read.
Checkpoint merged(const Checkpoint& base, const AdapterFiles& adapter, const MergeOptions& options = {});

struct GgufAdapterOptions {
  DType dtype = DType::F32;  ///< Of the factors.
  /// Where to write the GGUF file that the adapter is then for: the base with the adapter's tokens, and with a head
  /// apart from a tied table if the adapter changes either. Without it, an adapter that needs those is refused.
  std::filesystem::path new_base;
  WriteOptions write;
};

/// Writes the adapter's LoRA and token rows as the GGUF file that llama.cpp's --lora takes. `base` is the GGUF file
/// that llama.cpp will load, or the model that this was made of. Returns the number of matrices that it changes.
std::int64_t convert_adapter(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                             const GgufAdapterOptions& options = {});

}  // namespace tokengraft
