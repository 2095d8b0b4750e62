#pragma once

#include <memory>
#include <string>

#include "tokengraft/core/decoder.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

struct LoadOptions {
  at::ScalarType dtype = at::kFloat;  ///< To compute in: f32 or bf16, or f64 to check gradients.
  at::Device device = at::kCPU;
  bool low_memory = false;       ///< Engram tables stay frozen in their file, and only the rows used are read.
  bool engrams_on_host = false;  ///< Engram tables stay on the CPU whatever the device.
  Ops ops = Ops::tuned;
  /// False loads the model as transformers' AutoModel does, with no head and by those names, to embed with.
  bool head = true;
  Quantization weights = Quantization::none;  ///< Quantises the frozen matrices, one at a time.
};

/// On the CPU, weights are mapped from their files where they are stored in bf16 or in the dtype to compute in.
/// A tensor that is missing, misshapen or not part of the model is an error.
std::shared_ptr<Decoder> load_model(const Checkpoint& checkpoint, const LoadOptions& options = {});
std::shared_ptr<Decoder> load_model(const std::string& source, const LoadOptions& options = {});

/// The config, corrected by what the files hold: the names that they use, and whether there is a head, and it is tied.
DecoderConfig stored_config(const Checkpoint& checkpoint, bool with_head = true);

/// Whether a merge left an Engram or LLoPA part in the folder. `open_model` runs that too; `load_model` does not.
bool has_own_adapter(const Checkpoint& checkpoint);

/// "cpu", "cuda:1" and so on, in any letter case. Throws unless this LibTorch can compute there.
at::Device parse_device(const std::string& name);

}  // namespace tokengraft
