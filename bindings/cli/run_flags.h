#pragma once

#include <optional>
#include <string>

#include "tokengraft/train/open_model.h"

#include "command.h"

namespace tokengraft::cli {

inline constexpr const char* kForeignSpecialsHelp =
    "For LLoPA specials that another program trained: slots, to run them as ours, or ignore";

inline constexpr const char* kDtypeHelp =
    "The type to compute in: f32, bf16, int8, or auto for the fastest (default: f32 on the CPU, else auto)";
inline constexpr const char* kDeviceHelp = "cpu, cuda, cuda:1 and so on; auto takes a GPU if there is one";
inline constexpr const char* kWeightsHelp =
    "q8 or q4 quantises the frozen matrices while loading, and none does not (default: as any adapter was trained)";
inline constexpr const char* kModulesHelp =
    "Train these whole: norms, bias, or parts of names, as in norms,layers.0,o_proj";
inline constexpr const char* kOpsHelp = "reference runs the plain ATen version of every op";

/// The flags of every command that runs a model.
struct RunFlags {
  std::optional<std::string> adapter;
  std::string dtype;
  std::string device = "cpu";
  std::string ops = "tuned";
  std::optional<std::string> weights;
  bool low_memory = false;
  bool engrams_on_host = false;
  std::optional<std::int64_t> lower_k;
  std::optional<std::string> system_prefill;
  std::string foreign_specials;

  void declare_basic(Flags& flags, const char* dtype_help = kDtypeHelp) {
    flags.add("--adapter", &adapter, "A folder that 'train' or PEFT wrote");
    flags.add("--dtype", &dtype, dtype_help);
    flags.add("--weights", &weights, kWeightsHelp);
    flags.add("--device", &device, kDeviceHelp);
    flags.add("--ops", &ops, kOpsHelp);
  }

  /// Those, and Engram's and LLoPA's.
  void declare(Flags& flags) {
    declare_basic(flags);
    flags.add("--low-mem", &low_memory, "Leave Engram tables in their file, and read only the rows used");
    flags.add("--engram-on-host", &engrams_on_host, "Keep Engram tables on the CPU whatever the device");
    flags.add("--foreign-specials", &foreign_specials, kForeignSpecialsHelp);
    flags.add("--lower-k", &lower_k, "LLoPA: only this many layers read the prompt (default: the adapter's, or all)");
    flags.add("--system-prefill", &system_prefill,
              "What the other layers keep: full (default), no_system or no_bos_system");
  }

  /// All but the dtype.
  [[nodiscard]] LoadOptions load_options() const {
    return {.device = parse_device(device),
            .low_memory = low_memory,
            .engrams_on_host = engrams_on_host,
            .ops = parse_ops(ops),
            .weights = weights ? parse_weights(*weights) : Quantization::none};
  }

  [[nodiscard]] LlopaChoice llopa() const {
    return {lower_k, system_prefill ? std::optional(parse_system_prefill(*system_prefill)) : std::nullopt};
  }

  [[nodiscard]] std::optional<AdapterFiles> adapter_files() const {
    if (!adapter) return std::nullopt;
    auto files = AdapterFiles::open(*adapter, parse_foreign_specials(foreign_specials));
    if (weights) files.record.weights = parse_weights(*weights);
    return files;
  }

  [[nodiscard]] LoadOptions typed_load_options() const {
    auto load = load_options();
    load.set_dtype(dtype);
    return load;
  }

  [[nodiscard]] OpenModel open(const Checkpoint& base) const {
    auto load = typed_load_options();
    load.for_training = false;
    return open_model(base, adapter_files(), load, llopa());
  }
};

}  // namespace tokengraft::cli
