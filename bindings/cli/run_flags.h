#pragma once

#include <string>

#include "tokengraft/io/load_model.h"

#include "command.h"

namespace tokengraft::cli {

/// The flags of every command that runs a model.
struct RunFlags {
  std::string dtype = "f32";
  std::string device = "cpu";
  bool low_memory = false;
  bool engrams_on_host = false;

  void declare(Flags& flags) {
    flags.add("--dtype", &dtype, "The type to compute in: f32 or bf16");
    flags.add("--device", &device, "Any LibTorch device, such as cuda:0");
    flags.add("--low-mem", &low_memory, "Leave Engram tables in their file, and read only the rows used");
    flags.add("--engram-on-host", &engrams_on_host, "Keep Engram tables on the CPU whatever the device");
  }

  [[nodiscard]] LoadOptions load_options() const {
    return {.dtype = scalar_type_of(parse_float_dtype(dtype)),
            .device = parse_device(device),
            .low_memory = low_memory,
            .engrams_on_host = engrams_on_host};
  }

  [[nodiscard]] std::shared_ptr<Decoder> load(const Checkpoint& checkpoint) const {
    return load_model(checkpoint, load_options());
  }
};

}  // namespace tokengraft::cli
