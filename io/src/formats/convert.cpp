#include "tokengraft/io/convert.h"

#include <algorithm>
#include <array>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/equal_architecture.h"
#include "tokengraft/io/gguf.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/pt.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "folder/moth.h"
#include "formats/blzt/open_blzt.h"
#include "formats/gguf/read/gguf_source.h"

namespace tokengraft {
namespace {

LazyTensor checked_cast(const std::string& name, const LazyTensor& tensor, DType dtype) {
  const auto read = [name, dtype, flat = tensor.reshape({tensor.numel()})](std::int64_t begin, std::int64_t count) {
    const auto values = flat.rows(begin, count).map();
    auto cast = values.to(scalar_type_of(dtype));
    const auto [low, high] = at::aminmax(cast);
    if (!(low.isfinite() & high.isfinite()).item<bool>() && (cast.isinf() & values.isfinite()).any().item<bool>()) {
      fail(ErrorKind::mismatch, in_quotes(name), " holds values too large for ", dtype_name(dtype),
           ". Choose a dtype with a wider range.");
    }
    return cast;
  };
  return LazyTensor::from_rows(dtype, {tensor.numel()}, read).reshape(tensor.shape());
}

/// The floating-point tensors that are parts of quantised weights: scales, maps, and values packed into floats.
std::set<std::string> quantisation_state(const Checkpoint& checkpoint) {
  const auto module_of = [](const std::string& name) { return name.substr(0, name.rfind('.') + 1); };
  std::set<std::string> modules;
  std::set<std::string> state;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (const auto at = name.find(".weight.");
        at != std::string::npos && name.find(".quant_state.") != std::string::npos)
      modules.insert(name.substr(0, at + 1));  // bitsandbytes
    const bool packs = std::ranges::any_of(std::array{"weight", "_packed", "_blocks", "_data", "W_q", "codes"},
                                           [&](const char* ending) { return name.ends_with(ending); });
    if (!is_plain_float(tensor.dtype()) && (packs || dtype_name(tensor.dtype()).starts_with('F')))
      modules.insert(module_of(name));
  }
  const bool quantised = !modules.empty();
  for (const auto& item : checkpoint.tensors) {
    const auto& name = item.first;
    const auto weight = name.find(".weight.");
    const auto module = weight == std::string::npos ? module_of(name) : name.substr(0, weight + 1);
    const bool scales_cache = quantised && (name.ends_with(".k_scale") || name.ends_with(".v_scale"));
    if ((!module.empty() && modules.contains(module) && !name.ends_with("bias")) || scales_cache) state.insert(name);
  }
  return state;
}

void set_dtype_keys(OrderedJson& config, const std::string& name) {
  for (auto item = config.begin(); item != config.end(); ++item) {
    if (item->is_object() && item.key() != "quantization_config") set_dtype_keys(*item, name);
    if (item->is_string() && (item.key() == "dtype" || item.key() == "torch_dtype")) *item = name;
  }
}

/// An alias shares its tensor's storage.
Bytes state_dict_bytes(const Checkpoint& checkpoint) {
  PtValue::Dict state(checkpoint.tensors.begin(), checkpoint.tensors.end());
  if (checkpoint.bank) {
    for (const auto& alias : checkpoint.bank->aliases) state.emplace_back(alias, checkpoint.tensor(alias));
  }
  return pt_bytes(std::move(state));
}

/// The metadata names the tensor that each alias stands for, as safetensors' own `save_model` does for shared ones.
Bytes flat_safetensors_bytes(const Checkpoint& checkpoint) {
  Safetensors file{checkpoint.tensors, checkpoint.metadata};
  if (checkpoint.bank && !checkpoint.bank->aliases.empty()) {
    for (const auto& alias : checkpoint.bank->aliases) file.metadata[alias] = checkpoint.bank->tensor;
    warn(concat("The ", checkpoint.bank->aliases.size(), " aliases of ", in_quotes(checkpoint.bank->tensor),
                " are named only in the metadata, as a single safetensors file cannot hold any. A folder keeps them."));
  }
  return safetensors_bytes(file);
}

/// The same folder, with its weights as one more of its files.
Checkpoint with_pt_weights(const Checkpoint& checkpoint) {
  Checkpoint folder{.name = checkpoint.name,
                    .path = checkpoint.path,
                    .files = checkpoint.files,
                    .other_weights = checkpoint.other_weights,
                    .foreign_files = checkpoint.foreign_files};
  const bool is_adapter = !checkpoint.shard_of.empty() && checkpoint.shard_of.begin()->second.starts_with("adapter_");
  folder.files[is_adapter ? "adapter_model.bin" : "pytorch_model.bin"] = state_dict_bytes(checkpoint);
  return folder;
}

}  // namespace

Checkpoint with_dtype(Checkpoint checkpoint, DType dtype) {
  const bool has_table = checkpoint.tensors.contains("embeddings");
  if ((dtype == DType::I8 || has_table) && is_static_model(checkpoint)) {
    require_static_dtype(dtype);
    // Where tokens share rows, a plain cast keeps that. It would leave a table in int8 as it is.
    const bool keeps_sharing = has_table && checkpoint.tensors.contains("mapping") && is_plain_float(dtype) &&
                               is_plain_float(checkpoint.tensor("embeddings").dtype());
    if (!keeps_sharing) return with_static_rows(checkpoint, static_rows(checkpoint), dtype);
  }
  if (!is_plain_float(dtype))
    fail(ErrorKind::usage, "Cannot convert weights to ", dtype_name(dtype),
         ". Supported: bf16, f16 and f32; q8_0 and smaller in a GGUF file; and int8 for a static model.");
  const auto kept = quantisation_state(checkpoint);
  for (auto& [name, tensor] : checkpoint.tensors) {
    if (is_plain_float(tensor.dtype()) && tensor.dtype() != dtype && !kept.contains(name))
      tensor = checked_cast(name, tensor, dtype);
  }
  const auto before = checkpoint.config();
  auto config = before;
  set_dtype_keys(config, dtype == DType::BF16 ? "bfloat16" : concat("float", dtype_bits(dtype)));
  if (config != before) checkpoint.set_config(config);
  return checkpoint;
}

void convert(const Checkpoint& checkpoint, const std::filesystem::path& target, const ConvertOptions& options) {
  const auto flat = flat_format(target);
  const auto format = lower_case(options.format.value_or(flat.value_or("safetensors")));
  if (format != "safetensors" && format != "pt" && format != "gguf") {
    fail(ErrorKind::unsupported, "Unknown format ", in_quotes(format), ". Supported: safetensors, pt, gguf.");
  }
  if (flat && flat != format) {
    fail(ErrorKind::usage, "`format` ", format, " disagrees with the ending of ", target, ". Drop one of the two.");
  }
  if (format == "gguf" && options.dtype == DType::I8)
    fail(ErrorKind::usage, "`dtype` int8 is for a static model's folder. GGUF's type of 8 bits is q8_0.");
  if (format == "gguf") require_file_name(target, {".gguf"});
  if (format != "gguf") require_quantizable(target, options.quantization);
  if (format == "gguf" && checkpoint.gguf && !options.dtype && options.quantization == GgufQuantization::none) {
    check_target(target, options.write, checkpoint.sources());
    return save_file(rewritten_gguf(checkpoint).bytes, target, options.write);
  }
  if (!flat || format == "gguf") {
    require_folder_form(checkpoint);
    require_llama_arithmetic(checkpoint);
    require_whole_if_moth(checkpoint);
  }
  const SaveOptions save_options{.force = options.write.force, .sync = options.write.sync};
  if (flat || format == "gguf") {
    check_target(target, options.write, checkpoint.sources());
  } else {
    check_target(target, checkpoint, save_options);
  }
  if (format == "gguf")
    return save_file(gguf_bytes(checkpoint, options.dtype, options.quantization), target, options.write);

  auto result = options.dtype ? with_dtype(checkpoint, *options.dtype) : checkpoint;
  if (flat) {
    save_file(format == "pt" ? state_dict_bytes(result) : flat_safetensors_bytes(result), target, options.write);
  } else {
    record_step(result, checkpoint,
                concat("Stored the weights as ", format,
                       options.dtype ? concat(", in ", dtype_name(*options.dtype)) : "", "."));
    save(format == "pt" ? with_pt_weights(with_files_tokenizer_freed(result)) : result, target, save_options);
  }
}

}  // namespace tokengraft
