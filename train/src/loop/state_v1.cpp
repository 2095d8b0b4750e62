#include "loop/state_v1.h"

#include <algorithm>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"

#include "data/fingerprint.h"

namespace tokengraft {
namespace {

/// A layer's modules that may have LoRA.
std::vector<std::string> v1_matrices(const TensorNames& names) {
  return {
      names.qkv,  names.query, names.key, names.value, names.key_value, names.shared_key_value, names.attention_output,
      names.gate, names.up,    names.down};
}

std::vector<at::Tensor> v1_weights(const Decoder& model) {
  const auto& names = model.config().names;
  const auto parameters = model.named_parameters();
  std::vector<at::Tensor> weights;
  const auto add = [&](std::string module) {
    std::ranges::replace(module, '.', '/');
    for (const char* ending : {"/weight", "/bias"}) {
      if (const auto* found = parameters.find(module + ending)) weights.push_back(*found);
    }
  };
  for (const auto& name : {names.final_norm, names.table, names.positions}) add(names.stored_prefix + name);
  for (std::int64_t layer = 0; layer < model.config().layer_count(); ++layer) {
    const auto scope = concat(names.stored_prefix, names.layers, '.', layer, '.');
    for (const auto& name : {names.mixer_norm, names.feed_forward_norm, names.query_norm, names.key_norm,
                             names.mixer_output_norm, names.feed_forward_output_norm})
      add(scope + name);
    for (const auto& name : v1_matrices(names)) add(scope + name);
  }
  add(names.head);
  for (const auto layer : model.config().engrams.layers) {
    if (const auto engram = installed_engram(model, layer))
      std::ranges::copy((*engram)->parameters(), std::back_inserter(weights));
  }
  return weights;
}

std::vector<std::string> v1_lora_modules(const Adapter& adapter) {
  const auto& model = adapter.model()->config();
  std::vector<std::string> modules;
  for (std::int64_t layer = 0; layer < model.layer_count(); ++layer) {
    for (const auto& name : v1_matrices(model.names))
      modules.push_back(concat(model.names.prefix, model.names.layers, '.', layer, '.', name));
  }
  modules.push_back(model.names.head);
  std::erase_if(modules, [&](const std::string& module) {
    return std::ranges::none_of(adapter.lora(), [&](const auto& factors) { return factors.base.module == module; });
  });
  return modules;
}

/// Every name that AdamW's parameters could have.
std::vector<std::string> v1_dense_names(const Adapter& adapter) {
  std::vector<std::string> names = {"rows.table", "rows.head"};
  for (const auto& module : v1_lora_modules(adapter))
    names.insert(names.end(), {concat("lora.", module, ".a"), concat("lora.", module, ".b")});
  for (std::int64_t layer = 0; layer < adapter.model()->config().layer_count(); ++layer)
    names.push_back(concat("specials.", layer));
  for (const auto& entry : adapter.engrams()) {
    for (const char* part : {"key", "value", "key_bias", "value_bias", "key_norm", "hidden_norm", "conv", "conv_norm"})
      names.push_back(concat("engram.", entry.first, '.', part));
  }
  return names;
}

}  // namespace

Json settings_from_v1(const Json& settings) {
  static const std::map<std::string, std::string> keys = {
      {"--clip", "max_gradient_norm"},
      {"--decay", "decay"},
      {"--dtype", "dtype"},
      {"--engram-layers and their sizes", "engrams"},
      {"--engram-lr", "engram_learning_rate"},
      {"--lora-dropout", "lora.dropout"},
      {"--lora-rank", "lora.rank"},
      {"--lora-targets", "lora.targets"},
      {"--lower-k", "lower_k"},
      {"--lr", "learning_rate"},
      {"--rows", "rows"},
      {"--rows-lr", "row_learning_rate"},
      {"--seed", "seed"},
      {"--seq-len", "seq_len"},
      {"--specials", "specials"},
      {"--system-prefill", "system_prefill"},
      {"--warmup", "warmup"},
      {"--weight-decay", "weight_decay"},
      {"LoRA scale (--lora-alpha, --rslora)", "lora.scale"},
      {"betas and epsilon", "adamw"},
      {"data", "data"},
      {"head rows", "head_rows"},
      {"model", "model"},
      {"number of sequences in a step (--batch-size, --grad-accum)", "step_sequences"},
      {"rate of the head's rows", "head_learning_rate"}};
  Json result = {{"terms", {{"cross_entropy", 1}}}};
  for (const auto& [old, now] : keys) result[now] = settings.value(old, Json());
  return result;
}

std::map<std::string, std::string> v1_fingerprints(const Adapter& adapter) {
  Fingerprint model;
  for (const auto& weight : v1_weights(*adapter.model())) {
    const auto row = weight.detach().select(0, 0).to(at::kCPU, at::kBFloat16).contiguous();
    model.add(weight.numel()).add({static_cast<const std::byte*>(row.const_data_ptr()), row.nbytes()});
  }
  Fingerprint targets;
  const auto modules = v1_lora_modules(adapter);
  for (const auto& module : modules) targets.add(std::as_bytes(std::span(module)));
  return {{"model", concat(std::hex, model.value)},
          {"lora.targets", concat(modules.size(), " layers ", std::hex, targets.value)}};
}

TensorMap tensors_from_v1(TensorMap tensors, const Adapter& adapter) {
  const auto rename = [&](const std::string& old, const std::string& now) {
    if (auto entry = tensors.extract(old)) tensors[now] = std::move(entry.mapped());
  };
  const auto trained = adapter.trained_tensors();
  std::int64_t index = 0;
  std::int64_t offset = 0;
  for (const auto& name : v1_dense_names(adapter)) {
    const auto found = std::ranges::find(trained, name, &TrainedTensor::name);
    if (found == trained.end()) continue;
    rename(concat("parameter.", index++), "weight." + name);
    const auto count = found->values.numel();
    for (const char* moment : {"mean", "variance"}) {
      const auto flat = tensors.find(concat("adamw.", moment));
      if (flat == tensors.end() || flat->second.shape().size() != 1 || flat->second.numel() < offset + count) continue;
      tensors[concat(moment, '.', name)] = flat->second.rows(offset, count).reshape(found->values.sizes().vec());
    }
    offset += count;
  }
  index = 0;
  for (const auto& entry : adapter.engrams()) {
    const auto name = concat("engram.", entry.first, ".table");
    rename(concat("table.", index), "weight." + name);
    rename(concat("sparse_adam.mean.", index), "mean." + name);
    rename(concat("sparse_adam.variance.", index++), "variance." + name);
  }
  return tensors;
}

}  // namespace tokengraft
