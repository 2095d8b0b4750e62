#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/train/adapter_files.h"

#include "adapters/lora_layer.h"
#include "adapters/parts.h"
#include "peft/expert_factors.h"
#include "peft/peft_config.h"
#include "peft/peft_files.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

void add_tensor(AdapterFiles& files, const std::string& module, const char* ending, const at::Tensor& values) {
  files.tensors[concat(kPeftPrefix, module, ending)] = LazyTensor(values.detach());
}

/// Some servers take no alpha but a whole number.
OrderedJson alpha_json(const Lora& lora) {
  const double alpha = lora.alpha_or_default();
  return alpha == std::trunc(alpha) && std::abs(alpha) < 1e9 ? OrderedJson(std::llround(alpha)) : OrderedJson(alpha);
}

/// `name` is a module's or a parameter's, whichever PEFT targets.
void add_patterns(OrderedJson& config, const std::string& name, const Lora& own) {
  if (config["r"] != own.rank) config["rank_pattern"][name] = own.rank;
  if (config["lora_alpha"] != alpha_json(own)) config["alpha_pattern"][name] = alpha_json(own);
}

void add_factors(AdapterFiles& files, const LoraFactors& factors) {
  const auto& module = factors.base.module;
  const bool is_table = factors.kind == LoraKind::table;
  add_tensor(files, module, is_table ? ".lora_embedding_A" : ".lora_A.weight", down_of(factors));
  add_tensor(files, module, is_table ? ".lora_embedding_B" : ".lora_B.weight", up_of(factors));
  // PEFT takes the name with and without its ending. transformers' own loader silently drops the one without.
  if (factors.magnitude.defined()) add_tensor(files, module, ".lora_magnitude_vector.weight", factors.magnitude);
  if (factors.bias.defined()) add_tensor(files, module, ".lora_B.bias", factors.bias);
}

void add_settings(OrderedJson& config, const Lora& lora) {
  config.update({{"peft_type", "LORA"},
                 {"r", lora.rank},
                 {"lora_alpha", alpha_json(lora)},
                 {"lora_dropout", lora.dropout},
                 {"use_rslora", lora.rank_stabilized}});
  if (lora.dora) config["use_dora"] = true;
  if (lora.bias) config["lora_bias"] = true;
}

void add_lora(AdapterFiles& files, const Adapter& adapter) {
  const Lora& lora = *adapter.options().lora;
  const auto& model = *adapter.model();
  auto& config = files.config;
  add_settings(config, lora);
  config.update({{"target_modules", nullptr}, {"fan_in_fan_out", model.config().names.transposed}, {"bias", "none"}});
  // An ending could also match a layer of a tower, or the experts.
  const bool whole_names = !model.config().names.towers.empty() || !model.experts().empty();
  std::set<std::string> targets;
  if (!whole_names) targets.insert(lora.targets.begin(), lora.targets.end());
  for (const auto& factors : adapter.lora()) {
    const auto& module = factors.base.module;
    const bool is_shared = factors.kind == LoraKind::tied_head;
    const auto name = factors.kind == LoraKind::router ? module + ".weight" : module;
    const bool has_tables_scale = is_shared && !lora.alphas.contains(module);
    add_patterns(config, name, lora.for_module(has_tables_scale ? model.input_table().table().module : module));
    if (factors.kind == LoraKind::experts) continue;
    add_factors(files, factors);
    if (is_shared) config["ensure_weight_tying"] = true;
    if (factors.kind == LoraKind::router) {
      config["target_parameters"].push_back(name);
    } else if (whole_names || is_shared || lora.targets.empty()) {
      targets.insert(whole_names ? module : last_part(module));
    }
  }
  config["target_modules"] = targets;
  add_expert_factors(files, adapter.lora());
}

/// PEFT puts a layer that has LoRA inside a wrapper.
std::string frozen_layer(const Adapter& adapter, const std::string& module) {
  const auto is_it = [&](const LoraFactors& factors) { return factors.base.module == module; };
  return std::ranges::any_of(adapter.lora(), is_it) ? module + ".base_layer" : module;
}

void add_frozen_tables(AdapterFiles& files, const Adapter& adapter) {
  const auto& model = *adapter.model();
  const auto& table = adapter.options().frozen_table;
  const auto& head = adapter.options().frozen_head;
  if (table.defined()) add_tensor(files, frozen_layer(adapter, model.input_table().table().module), ".weight", table);
  if (head.defined() && !head.is_same(table))
    add_tensor(files, frozen_layer(adapter, model.config().names.head), ".weight", head);
}

/// Null if the head has none.
const TrainedRows* rows_in_head(const Adapter& adapter) {
  const auto& rows = adapter.head_rows() ? adapter.head_rows() : adapter.table_rows();
  return rows && head_has_rows(adapter) ? &*rows : nullptr;
}

void add_weights(AdapterFiles& files, const Adapter& adapter, bool with_rows) {
  // PEFT's LoRA needs a target, and has this name for none.
  if (!adapter.options().lora) files.config.update({{"peft_type", "LORA"}, {"target_modules", "dummy-target-modules"}});
  const auto whole = whole_modules(std::views::transform(adapter.weights(), &TrainedWeight::name));
  for (const auto& module : whole) {
    if (!lies_within(module, whole)) files.config["modules_to_save"].push_back(module);
  }
  std::set<std::string> kinds;
  for (const auto& [name, values] : adapter.weights()) {
    const auto module = name.substr(0, name.rfind('.'));
    const auto layer = frozen_layer(adapter, module);
    const auto* rows = with_rows && module == adapter.model()->config().names.head ? rows_in_head(adapter) : nullptr;
    const bool is_copy = rows != nullptr ? rows->whole() : whole.contains(module);
    add_tensor(files, rows != nullptr && !is_copy ? module + ".token_adapter.base_layer" : layer,
               name.substr(module.size()).c_str(), values);
    if (!is_copy) kinds.insert(layer == module ? "all" : "lora_only");
  }
  if (!kinds.empty()) files.config["bias"] = kinds.contains("all") ? "all" : "lora_only";
}

void add_rows_beside_lora(AdapterFiles& files, const std::string& module, const TrainedRows& rows) {
  if (rows.whole()) {
    files.config["modules_to_save"].push_back(last_part(module));
    add_tensor(files, module, ".weight", rows.values);
  } else {
    files.config["trainable_token_indices"][last_part(module)] = rows.ids;
    add_tensor(files, module, ".token_adapter.trainable_tokens_delta", rows.values);
  }
}

/// PEFT's LoRA needs a target, so rows alone are an adapter of another type.
void add_rows_alone(AdapterFiles& files, const std::string& module, const TrainedRows& rows) {
  if (files.config.contains("token_indices") && files.config["token_indices"] != OrderedJson(rows.ids))
    fail(ErrorKind::unsupported, "Without LoRA, PEFT's files cannot give the table and the head different ids.");
  files.config["peft_type"] = "TRAINABLE_TOKENS";
  files.config["token_indices"] = rows.ids;
  files.config["target_modules"].push_back(last_part(module));
  add_tensor(files, module, ".trainable_tokens_delta", rows.values);
}

void add_rows(AdapterFiles& files, const Adapter& adapter) {
  const auto& table = adapter.table_rows();
  const auto& head = adapter.head_rows();
  const auto& model = adapter.model()->config();
  const bool with_lora = adapter.options().lora || !adapter.weights().empty();
  if (head_has_rows(adapter) && head_has_lora(adapter)) {
    fail(ErrorKind::unsupported, "PEFT's files cannot give the head both LoRA and token rows. Leave ", model.names.head,
         " out of `lora.targets`.");
  }
  const auto add = with_lora ? add_rows_beside_lora : add_rows_alone;
  if (table) add(files, table->base.module, *table);
  if (const auto& second = adapter.per_layer_rows()) add(files, second->base.module, *second);
  if (head) add(files, model.names.head, *head);
  // PEFT's copy of a whole head needs its bias, trained or not.
  const auto& bias = adapter.model()->head_table().bias;
  if (const auto* rows = rows_in_head(adapter); with_lora && rows != nullptr && rows->whole() && bias.defined())
    files.tensors.emplace(concat(kPeftPrefix, model.names.head, ".bias"), LazyTensor(bias.detach()));
  if (!table || head || !model.tied_head) return;

  // PEFT gives a tied head the table's rows, but not a copy of the whole table.
  const bool is_copy = with_lora && table->whole();
  if (!adapter.options().head_rows) {
    if (is_copy && peft_can_tie(table->base.tensor)) {
      add_tensor(files, model.names.head, ".weight", table->values);
      files.config["ensure_weight_tying"] = true;
    } else if (is_copy) {
      add(files, model.names.head, *table);
    }
  } else if (!is_copy) {
    fail(ErrorKind::unsupported, "PEFT's files cannot keep the table's rows from a tied head. Leave head_rows unset.");
  }
}

}  // namespace

AdapterFiles peft_files_of(const Adapter& adapter, const Checkpoint& base, bool with_rows) {
  AdapterFiles files;
  const auto& model = adapter.model()->config();
  files.config = {{"task_type", !model.has_head ? "FEATURE_EXTRACTION"
                                : model.encoder ? OrderedJson()
                                                : "CAUSAL_LM"},
                  {"base_model_name_or_path", base.name.empty() ? OrderedJson() : OrderedJson(printable(base.name))},
                  {"inference_mode", true}};
  if (const auto at = base.name.find('@'); at != std::string::npos && !std::filesystem::exists(base.name)) {
    files.config["base_model_name_or_path"] = printable(base.name.substr(0, at));
    files.config["revision"] = printable(base.name.substr(at + 1));
  }
  if (adapter.options().lora) add_lora(files, adapter);
  add_frozen_tables(files, adapter);
  if (!adapter.weights().empty()) add_weights(files, adapter, with_rows);
  if (with_rows) add_rows(files, adapter);
  if (files.tensors.empty()) files.config = nullptr;
  files.tokenizer_files = tokenizer_files_of(base);
  return files;
}

void keep_tower_tensors(AdapterFiles& files, const AdapterFiles& start, const DecoderConfig& model) {
  // Under other names, the adapter is now for a class of transformers that may have no such tower.
  if (start.config.is_null() ||
      std::ranges::none_of(files.tensors, [&](const auto& item) { return start.tensors.contains(item.first); }))
    return;
  const PeftConfig config(start.config);
  for (const auto& [name, tensor] : start.tensors) {
    if (!name.starts_with(kPeftPrefix)) continue;
    const auto end = std::min(name.find(".lora_"), name.rfind('.'));
    const auto module = name.substr(kPeftPrefix.size(), end - kPeftPrefix.size());
    const bool is_lora = name.find(".lora_") != std::string::npos;
    if (!model.names.is_in_tower(is_lora ? module : module + '.') || module.starts_with(model.names.head) ||
        (is_lora && (files.config["peft_type"] != OrderedJson("LORA") || !config.targets_module(module))))
      continue;
    if (is_lora && !files.config.contains("r")) {
      add_settings(files.config, config.lora());
      files.config["target_modules"] = nullptr;
    }
    files.tensors[name] = tensor;
    if (name.ends_with(".lora_A.weight") || name.ends_with(".lora_embedding_A")) {
      files.config["target_modules"].push_back(module);
      add_patterns(files.config, module, config.lora_of(module));
    } else if (!is_lora && config.trains_biases()) {
      files.config["bias"] = start.config["bias"];
    }
  }
  for (const auto& name : start.config.value("modules_to_save", OrderedJson())) {
    const auto is_its = [&](const auto& item) {
      return item.first.find(concat('.', name.get<std::string>(), '.')) != std::string::npos &&
             model.names.is_in_tower(item.first.substr(std::min(kPeftPrefix.size(), item.first.size())));
    };
    if (name.is_string() && std::ranges::any_of(start.tensors, is_its)) files.config["modules_to_save"].push_back(name);
  }
}

}  // namespace tokengraft
