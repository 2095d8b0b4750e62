#pragma once

#include <memory>
#include <string>

#include "tokengraft/core/decoder.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

struct LoadOptions {
  Precision dtype;  ///< To compute in.
  at::Device device = at::kCPU;
  bool low_memory = false;  ///< Engram tables stay frozen in their file on any device; only the rows used are read.
  bool engrams_on_host = false;  ///< Engram tables stay on the CPU whatever the device.
  Ops ops = Ops::tuned;
  /// False loads the model as transformers' AutoModel does, with no head and by those names, to embed with.
  bool head = true;
  Quantization weights = Quantization::none;  ///< Quantises the frozen matrices, one at a time.
  /// False says that it will only score, embed or generate. Those cannot use AMX, so `auto` then takes int8.
  bool for_training = true;

  /// "f32", "bf16", "int8" or "auto". An empty name is f32 on the CPU and auto elsewhere, so set the device first.
  void set_dtype(std::string_view name);

  /// On the device of that name, in its default dtype.
  static LoadOptions on(const std::string& device);
};

/// On the CPU, weights are mapped from their files where they are stored in bf16 or in the dtype to compute in.
/// A GGUF file's quantised matrices keep their values and are not widened, unless `weights` rounds them again.
/// A tensor that is missing, misshapen or not part of the model is an error. An Engram or LLoPA part that a merge left
/// in the folder becomes a frozen part of the model.
std::shared_ptr<Decoder> load_model(const Checkpoint& checkpoint, const LoadOptions& options = {});
std::shared_ptr<Decoder> load_model(const std::string& source, const LoadOptions& options = {});

/// The config, corrected by what the files hold: the names that they use, and whether there is a head, and it is tied.
DecoderConfig stored_config(const Checkpoint& checkpoint, bool with_head = true);

/// Whether a merge left an Engram or LLoPA part in the folder.
bool has_own_adapter(const Checkpoint& checkpoint);

/// A value for `LoadOptions::weights`: "q8", "q4" or "none", in any letter case.
Quantization parse_weights(std::string_view name);
std::string_view weights_name(Quantization weights);

/// "cpu", "cuda:1" and so on, in any letter case. "auto" is a GPU if there is one, else the CPU.
/// Throws unless this LibTorch can compute there.
at::Device parse_device(const std::string& name);

}  // namespace tokengraft
