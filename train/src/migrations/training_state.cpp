#include "migrations/training_state.h"

#include <algorithm>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"

#include "data/fingerprint.h"
#include "folder/is_there.h"
#include "loop/plan.h"

namespace tokengraft {
namespace {

std::string entry_of(const Safetensors& state, const char* key) {
  const auto found = state.metadata.find(key);
  if (found == state.metadata.end()) fail(ErrorKind::damaged, kStateName, " has no ", key, ".");
  return found->second;
}

// Version 1 numbered its tensors, and walked the model, in orders that are spelled out here.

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

/// The settings whose values depended on an order, as version 1 had them for this adapter.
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

/// What does not fit `adapter` is left out, for the check of the plan or the shapes to find.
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

/// Both releases read some data in other ways, so their fingerprint of it may be one that no data has today.
bool adopt_data(Json& saved, const Json& own, const char* place) {
  const Json::json_pointer data(place);
  if (!saved.contains(data) || !own.contains(data) || saved[data] == "own samples" || own[data] == "own samples")
    return false;
  return std::exchange(saved[data], own[data]) != own[data];
}

/// Throws for a version that this release does not know.
bool is_old_state(const Safetensors& state) {
  const auto version = entry_of(state, "version");
  if (version == "1" || version == "2" || version == kStateVersion) return version != kStateVersion;
  fail(ErrorKind::unsupported, kStateName, " has version ", in_quotes(version),
       ", but this release reads up to version ", kStateVersion, ".");
}

/// As much of today's plan as the state recorded.
Json plan_of_old_state(const Safetensors& state) {
  auto plan = parse_json(entry_of(state, "settings"), kStateName);
  if (entry_of(state, "version") == "1") plan = settings_from_v1(plan);
  if (plan["head_learning_rate"].is_null()) plan["head_learning_rate"] = plan.at("row_learning_rate");
  for (const char* key : {"engrams", "lower_k", "weights"}) plan[key] = plan[key].is_null() ? Json("none") : plan[key];
  for (auto entry = plan.begin(); entry != plan.end();) entry = entry->is_null() ? plan.erase(entry) : std::next(entry);
  if (plan.at("terms").contains("contrastive") || plan["terms"].contains("vector_matching")) plan.erase("seq_len");
  if (const auto all = plan.value("objectives", Json()); !all.is_null()) {
    plan["share"] = all.at(0).at(1);
    plan["objectives"] = Json::array();
    for (std::size_t i = 1; i < all.size(); ++i) plan["objectives"].emplace_back(all[i].at(0))["share"] = all[i].at(1);
  }
  const auto origin = state.metadata.contains("origin") ? parse_json(entry_of(state, "origin"), kStateName) : Json();
  if (origin.contains("weights")) plan["model_checksum"] = origin["weights"];
  plan["steps"] = parse_json(entry_of(state, "planned_steps"), kStateName);
  // A budget was recorded only where the run had chosen it. Any other that is not given again is one epoch.
  if (!origin.contains("steps")) plan["epochs"] = 1;
  return plan;
}

}  // namespace

Json stored_plan(const Safetensors& state) try {
  auto plan = is_old_state(state) ? plan_of_old_state(state) : parse_json(entry_of(state, "plan"), kStateName);
  if (!plan.is_object()) fail(ErrorKind::damaged, kStateName, " has no plan.");
  // Before a plan named its shares, `train` had one objective to put beside the task's.
  if (!plan.contains("shares") && plan.contains("objectives") && plan.at("terms").contains("retention"))
    plan["shares"]["retention"] = plan["objectives"].at(0).at("share");
  return plan;
} catch (const Json::exception& error) {
  fail(ErrorKind::damaged, kStateName, " is damaged: ", printable(error.what()), ".");
}

Safetensors upgraded(Safetensors state, const Adapter& adapter, const Json& plan) {
  if (!is_old_state(state)) return state;
  auto saved = stored_plan(state);
  if (entry_of(state, "version") == "1") {
    // A fingerprint cannot be converted. Where the old one is this adapter's, so is the new one.
    for (const auto& [key, old] : v1_fingerprints(adapter)) {
      if (saved[key] == old) saved[key] = plan.value(key, Json());
    }
    state.tensors = tensors_from_v1(std::move(state.tensors), adapter);
  }
  const bool split_is_unknown = plan.contains("pass_pairs") && !saved.contains("pass_pairs");
  for (const auto& item : plan.items()) saved.emplace(item.key(), item.value());
  const bool data_differs = adopt_data(saved, plan, "/data");
  const bool kept_differs = adopt_data(saved, plan, "/objectives/0/data");
  require_same_plan(saved, plan);
  if (data_differs || kept_differs) {
    warn(
        "Either the data has changed, or the release that started this run read its data differently. The run goes on "
        "with the data as it reads now, and keeps what it has learned. To start again, use `force` instead of "
        "`resume`.");
  }
  if (split_is_unknown) {
    warn(concat("The release that started this run did not record its `batch_size`, which decides each pair's ",
                "negatives. It goes on with ", dump_json(plan["pass_pairs"]), "."));
  }
  state.metadata = {{"version", kStateVersion}, {"plan", dump_json(saved)}};
  return state;
}

void keep_old_budget(TrainerOptions& options, const Safetensors& state, const BatchSource& data) {
  if (!is_old_state(state) || !options.epochs) return;
  const auto plan = stored_plan(state);
  const auto losses = state.tensors.find("losses");
  if (plan.value("data", Json()) == data.settings["data"] || losses == state.tensors.end()) return;
  if (!plan["steps"].is_number() || options.run_steps(data.size) > losses->second.numel()) return;
  options.epochs.reset();
  options.steps = plan["steps"].get<std::int64_t>();
}

AdapterRecord record_of_saved_run(const std::filesystem::path& folder) try {
  if (!is_there(folder / kStateFile)) return {};
  const auto state = open_safetensors(folder / kStateFile);
  if (!state.metadata.contains("version") && !state.metadata.contains("settings")) return {};  // Another program's.
  const auto bits = stored_plan(state).value("weights", Json());
  return {bits == 4 ? Quantization::q4 : bits == 8 ? Quantization::q8 : Quantization::none};
} catch (const Error& error) {
  fail(error.kind(), folder / kStateFile, " says whether the adapter beside it trained on rounded weights, and cannot ",
       "be read. Restore it; or remove it, and pass `weights` if the run had that option. ", error.what());
}

}  // namespace tokengraft
