#include "tokengraft/io/load_model.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>
#include <ATen/Context.h>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/layer_matrices.h"
#include "tokengraft/io/load_beside.h"
#include "tokengraft/io/loaded_names.h"
#include "tokengraft/io/mapped_table.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/own_part.h"

#include "folder/moth.h"
#include "folder/whole_model.h"
#include "formats/gguf/read/gguf_source.h"
#include "formats/gguf/read/linked_tensor.h"

namespace tokengraft {
namespace {

/// Hands out a checkpoint's tensors, and knows which were never asked for.
class TensorLedger {
 public:
  explicit TensorLedger(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  const LazyTensor& take(const std::string& name, const Shape& shape) {
    const auto& tensor = checkpoint_.tensor(name);
    if (tensor.shape() != shape) {
      fail(ErrorKind::mismatch, in_quotes(name), " has shape ", shape_text(tensor.shape()),
           ", but the config calls for ", shape_text(shape),
           ". Check that the config and the weights belong together: 'tokengraft doctor MODEL'.");
    }
    taken_.insert(name);
    return tensor;
  }

  const LazyTensor& take_floats(const std::string& name, const Shape& shape) {
    if (const auto dtype = checkpoint_.tensor(name).dtype(); !is_plain_float(dtype)) {
      fail(ErrorKind::unsupported, in_quotes(name), " is quantised to ", dtype_name(dtype),
           ", and the config names no way to widen it. Use a copy of the model in f32, f16, bf16, FP8 or MXFP4.");
    }
    return take(name, shape);
  }

  void require_all_taken(const DecoderConfig& config) const {
    for (const auto& entry : checkpoint_.tensors) {
      const auto& name = entry.first;
      if (taken_.contains(name) || (config.tied_head && name == config.names.stored_head + ".weight") ||
          config.names.is_in_tower(name) ||
          std::ranges::any_of(config.names.unused, [&](const auto& ending) { return name.ends_with(ending); })) {
        continue;
      }
      fail(ErrorKind::mismatch, "The checkpoint has an unexpected tensor, ", in_quotes(name), ", which a ",
           config.family,
           " model with this config does not use. Check that the config and the weights belong together.");
    }
  }

 private:
  const Checkpoint& checkpoint_;
  std::set<std::string> taken_;
};

at::Tensor read_weight(const LazyTensor& stored, const LoadOptions& options) {
  const auto wanted = dtype_of(options.dtype.dtype());
  // The CPU's products widen bf16 as they read it, which halves both the memory and the time to decode.
  const bool as_stored = stored.dtype() == wanted ||
                         (stored.dtype() == DType::BF16 && options.device.is_cpu() && options.ops == Ops::tuned);
  return (as_stored && stored.shape().size() > 1 ? stored.map() : stored.to(wanted).load()).to(options.device);
}

struct StoredEngram {
  EngramConfig config;
  LazyTensor table, key, value, id_map;
};

StoredEngram take_engram(TensorLedger& ledger, const DecoderConfig& model, std::int64_t layer) {
  const auto& sizes = model.engrams;
  const auto config = moth_engram_config(
      {sizes.orders, sizes.heads_per_order, sizes.rows_per_head, sizes.head_width, model.hidden_size}, layer);
  const auto take = [&](const char* part, const Shape& shape) {
    return ledger.take_floats(concat(model.names.layers, '.', layer, ".engram.", part, ".weight"), shape);
  };
  const Shape projection = {model.hidden_size, std::ssize(config.primes) * sizes.head_width};
  return {config, take("table", {config.table_rows(), sizes.head_width}), take("w_k", projection),
          take("w_v", projection), ledger.take("cid_map", {model.vocab_size})};
}

Engram read_engram(const StoredEngram& stored, const LoadOptions& options) {
  const auto projection = [&](const LazyTensor& weight) {
    return weight.to(dtype_of(options.dtype.dtype())).load().to(options.device);
  };
  // The table keeps its stored dtype either way, so both ways give the same bits.
  const auto table = options.low_memory ? map_table(stored.table) : stored.table.load();
  const bool on_host = options.engrams_on_host || options.low_memory;
  const EngramWeights weights{.table = on_host ? table : table.to(options.device),
                              .key = projection(stored.key),
                              .value = projection(stored.value)};
  return Engram(stored.config, stored.id_map.load(), weights,
                EngramOptions{.read_only_table = options.low_memory, .table_on_host = on_host});
}

/// Those of `held` are not read again.
std::shared_ptr<Decoder> read_model(const Checkpoint& stored, const LoadOptions& options,
                                    const std::map<std::string, at::Tensor>& held = {}) {
  if (options.dtype.is_int8() && (!options.device.is_cpu() || options.ops != Ops::tuned || int8_instructions().empty()))
    fail(ErrorKind::unsupported,
         "`dtype=int8` needs the tuned ops, on a CPU with AVX2. `dtype=auto` takes the fastest here.");
  // Weights are quantised from their exact values, so an adapter meets the same ones whatever the dtype.
  const bool quantises = options.weights != Quantization::none;
  // Where the products round anyway, FP8 is widened only to bf16.
  const bool is_exact = quantises || !options.dtype.is_narrow();
  const auto checkpoint = with_loaded_names(dequantized(stored, is_exact ? DType::F32 : DType::BF16));
  const at::NoGradGuard no_grad;
  TensorLedger ledger(checkpoint);
  auto config = stored_config(checkpoint, options.head);
  if (options.low_memory && !config.engrams.layers.empty() && checkpoint.format != "safetensors") {
    fail(ErrorKind::unsupported, "Low-memory mode needs an exported folder, and ", in_quotes(checkpoint.name),
         " is a snapshot. Export it with 'tokengraft convert MODEL -o OUT --dtype bf16'.");
  }
  const auto quantised = quantises ? layer_matrices(config) : std::map<std::string, bool>();
  const auto read = [&](const std::string& name, const Shape& shape) {
    const auto& tensor = ledger.take_floats(name, shape);
    if (held.contains(name)) return held.at(name);
    return quantised.contains(name) ? tensor.map().to(options.device) : read_weight(tensor, options);
  };
  const auto read_quantized = [&](const WeightRequest& request) -> std::optional<Weight> {
    const auto* tensor = quantized_tensor(checkpoint, request.name);
    if (tensor == nullptr || (quantised.contains(request.name) && !request.is_table)) return std::nullopt;
    ledger.take(request.name, request.shape);
    return tensor->weight(request.index, /*holds_codes=*/!request.is_table, options.device);
  };
  auto model =
      std::make_shared<Decoder>(std::move(config), read, options.dtype, options.ops, options.weights, read_quantized);
  for (const auto layer : model->config().engrams.layers) {
    install_engram(*model, layer, read_engram(take_engram(ledger, model->config(), layer), options));
  }
  ledger.require_all_taken(model->config());
  return model;
}

/// Some models, as GPT-2 and Pythia, add a large number to all their logits. From 64 up, 8 bits have steps of a half.
bool has_coarse_logits(const Decoder& model) {
  if (!model.config().has_head) return false;
  const at::NoGradGuard no_grad;
  std::vector<std::int64_t> ids(std::min<std::int64_t>(8, model.config().context));
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = (i + 1) * model.config().vocab_size / 100;
  return model.logits(model.forward(PackedTokens::of(ids))).amax(1).abs().max().item<double>() >= 64;
}

std::shared_ptr<Decoder> read_in_chosen_dtype(const Checkpoint& checkpoint, const LoadOptions& options) {
  auto chosen = options;
  chosen.dtype = options.ops == Ops::tuned ? fastest_precision(options.device) : faster_dtype(options.device);
  // The CPU has no products in bf16 of quantised weights, nor any that are independent of the batch.
  const bool is_quantized =
      options.weights != Quantization::none || (checkpoint.gguf && !checkpoint.gguf->quantized.empty());
  if ((is_quantized || !options.for_training) && options.device.is_cpu() && chosen.dtype == at::kBFloat16)
    chosen.dtype = options.ops == Ops::tuned ? Precision::int8() : at::kFloat;
  auto model = read_model(checkpoint, chosen);
  if (chosen.dtype == at::kFloat || !has_coarse_logits(*model)) return model;
  model.reset();
  chosen.dtype = at::kFloat;
  return read_model(checkpoint, chosen);
}

}  // namespace

LoadOptions LoadOptions::on(const std::string& device) {
  LoadOptions options{.device = parse_device(device)};
  options.set_dtype("");
  return options;
}

void LoadOptions::set_dtype(std::string_view name) {
  const auto lower = name.empty() ? std::string(device.is_cpu() ? "f32" : "auto") : lower_case(name);
  if (lower == "auto") {
    dtype = Precision::automatic();
  } else if (lower == "int8") {
    dtype = Precision::int8();
  } else if (lower.ends_with("16") || lower.ends_with("32")) {
    dtype = scalar_type_of(parse_float_dtype(lower));
  } else {
    fail(ErrorKind::usage, "Unknown dtype ", in_quotes(name),
         ". Supported: f32, bf16, int8 and auto. To quantise the weights, pass `weights=q8` or `weights=q4`.");
  }
}

std::shared_ptr<Decoder> load_model(const Checkpoint& checkpoint, const LoadOptions& options) {
  auto model =
      options.dtype.is_automatic() ? read_in_chosen_dtype(checkpoint, options) : read_model(checkpoint, options);
  if (has_own_adapter(checkpoint)) install_own_part(*model, checkpoint, options);
  return model;
}

std::shared_ptr<Decoder> load_model(const std::string& source, const LoadOptions& options) {
  return load_model(Checkpoint::open(source), options);
}

std::set<std::string> common_matrices(const Checkpoint& one, const Checkpoint& other) {
  std::set<std::string> names;
  for (const auto& [name, tensor] : one.tensors) {
    const auto twin = other.tensors.find(name);
    if (tensor.shape().size() > 1 && quantized_tensor(one, name) == nullptr && twin != other.tensors.end() &&
        is_plain_float(tensor.dtype()) && tensor.dtype() == twin->second.dtype() &&
        tensor.shape() == twin->second.shape() && same_bytes(tensor.bytes(), twin->second.bytes()))
      names.insert(name);
  }
  return names;
}

std::shared_ptr<Decoder> load_beside(const Checkpoint& checkpoint, const LoadOptions& options, const Decoder& loaded,
                                     const Checkpoint& loaded_from) {
  const auto common = common_matrices(with_loaded_names(checkpoint), with_loaded_names(loaded_from));
  std::map<std::string, at::Tensor> held;
  for (const auto& parameter : loaded.named_parameters()) {
    auto name = parameter.key().substr(parameter.key().rfind('.') + 1);
    std::ranges::replace(name, '/', '.');
    if (common.contains(name)) held[name] = parameter.value().detach();
  }
  for (const auto* linear : loaded.linears()) {
    for (const auto& projection : linear->projections()) {
      if (projection.transposed && held.contains(projection.tensor)) held[projection.tensor].t_();
    }
  }
  if (held.empty()) return load_model(checkpoint, options);
  auto same = options;
  same.dtype = loaded.precision();
  auto model = read_model(checkpoint, same, held);
  if (has_own_adapter(checkpoint)) install_own_part(*model, checkpoint, same);
  return model;
}

bool has_own_adapter(const Checkpoint& checkpoint) {
  const auto has = [&](const char* name) { return checkpoint.files.contains(concat(kOwnAdapterFolder, '/', name)); };
  return has("engram.safetensors") || has("tri_info.txt");
}

DecoderConfig whole_model_config(const Checkpoint& stored) {
  const auto checkpoint = with_loaded_names(dequantized(stored));
  TensorLedger ledger(checkpoint);
  const auto shape_only = [&](const std::string& name, const Shape& shape) {
    return at::empty(ledger.take_floats(name, shape).shape(), at::kMeta);
  };
  const Decoder model(stored_config(checkpoint), shape_only, at::kFloat);
  for (const auto layer : model.config().engrams.layers) take_engram(ledger, model.config(), layer);
  ledger.require_all_taken(model.config());
  return model.config();
}

void require_whole_if_moth(const Checkpoint& checkpoint) {
  if (is_moth(checkpoint)) whole_model_config(checkpoint);
}

Quantization parse_weights(std::string_view name) {
  return lower_case(name) == "none" ? Quantization::none : parse_quantization(name);
}

std::string_view weights_name(Quantization weights) {
  return weights == Quantization::q4 ? "q4" : weights == Quantization::q8 ? "q8" : "none";
}

at::Device parse_device(const std::string& name) {
  try {
    const auto lower = lower_case(name);
    const at::Device device(lower != "auto" ? lower : at::hasCUDA() ? "cuda" : "cpu");
    (void)at::zeros({1}, at::TensorOptions(device)).cpu();
    return device;
  } catch (const c10::Error& error) {
    const std::string_view cause = error.what_without_backtrace();
    fail(ErrorKind::unsupported, "The device ", in_quotes(name),
         " is not available to this build's LibTorch. Use 'cpu', or a device such as 'cuda:0' in a build that has it. "
         "LibTorch says: ",
         in_quotes(cause.substr(0, cause.find('\n'))));
  }
}

}  // namespace tokengraft
