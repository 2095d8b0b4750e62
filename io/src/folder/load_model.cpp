#include "tokengraft/io/load_model.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/mapped_table.h"
#include "tokengraft/io/model_files.h"

#include "folder/moth.h"
#include "folder/whole_model.h"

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
      fail(ErrorKind::unsupported, in_quotes(name), " is ", dtype_name(dtype),
           ", and quantised weights cannot be run. Use a copy of the model in f32, f16 or bf16.");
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
  const auto wanted = dtype_of(options.dtype);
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
    return weight.to(dtype_of(options.dtype)).load().to(options.device);
  };
  // The table keeps its stored dtype either way, so both ways give the same bits.
  const auto table = options.low_memory ? map_table(stored.table) : stored.table.load();
  const EngramWeights weights{.table = options.engrams_on_host ? table : table.to(options.device),
                              .key = projection(stored.key),
                              .value = projection(stored.value)};
  return Engram(stored.config, stored.id_map.load(), weights,
                EngramOptions{.read_only_table = options.low_memory, .table_on_host = options.engrams_on_host});
}

}  // namespace

std::shared_ptr<Decoder> load_model(const Checkpoint& checkpoint, const LoadOptions& options) {
  if (options.dtype != at::kFloat && options.dtype != at::kBFloat16 && options.dtype != at::kDouble) {
    fail(ErrorKind::unsupported, "Models compute in f32 or bf16, not in ", dtype_name(dtype_of(options.dtype)), ".");
  }
  if (has_own_adapter(checkpoint))
    warn(concat(in_quotes(checkpoint.name),
                " has an Engram or LLoPA part, which load_model leaves out. open_model runs it."));
  const at::NoGradGuard no_grad;
  TensorLedger ledger(checkpoint);
  auto config = stored_config(checkpoint, options.head);
  if (options.low_memory && !config.engrams.layers.empty() && checkpoint.format != "safetensors") {
    fail(ErrorKind::unsupported, "Low-memory mode needs an exported folder, and ", in_quotes(checkpoint.name),
         " is a snapshot. Export it with 'tokengraft convert MODEL -o OUT --dtype bf16'.");
  }
  const auto read = [&](const std::string& name, const Shape& shape) {
    return read_weight(ledger.take_floats(name, shape), options);
  };
  auto model = std::make_shared<Decoder>(std::move(config), read, options.dtype, options.ops, options.weights);
  for (const auto layer : model->config().engrams.layers) {
    install_engram(*model, layer, read_engram(take_engram(ledger, model->config(), layer), options));
  }
  ledger.require_all_taken(model->config());
  return model;
}

std::shared_ptr<Decoder> load_model(const std::string& source, const LoadOptions& options) {
  return load_model(Checkpoint::open(source), options);
}

bool has_own_adapter(const Checkpoint& checkpoint) {
  const auto has = [&](const char* name) { return checkpoint.files.contains(concat(kOwnAdapterFolder, '/', name)); };
  return has("engram.safetensors") || has("tri_info.txt");
}

DecoderConfig whole_model_config(const Checkpoint& checkpoint) {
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

at::Device parse_device(const std::string& name) {
  try {
    const at::Device device(lower_case(name));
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
