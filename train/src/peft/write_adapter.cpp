#include <algorithm>
#include <cmath>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/train/adapter_files.h"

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

void add_lora(AdapterFiles& files, const Adapter& adapter) {
  const Lora& lora = *adapter.options().lora;
  const auto& model = *adapter.model();
  // An ending could also match a layer of a tower, or the experts.
  const bool whole_names = !model.config().names.towers.empty() || !model.experts().empty();
  std::set<std::string> targets;
  if (!whole_names) targets.insert(lora.targets.begin(), lora.targets.end());
  for (const auto& factors : adapter.lora()) {
    if (factors.a.dim() == 3) continue;
    if (whole_names || lora.targets.empty())
      targets.insert(whole_names ? factors.base.module : last_part(factors.base.module));
    add_tensor(files, factors.base.module, ".lora_A.weight", factors.a);
    add_tensor(files, factors.base.module, ".lora_B.weight", factors.b);
  }
  const double alpha = lora.alpha_or_default();
  const bool whole_alpha = alpha == std::trunc(alpha) && std::abs(alpha) < 1e9;  // Some servers take no other.
  files.config.update({{"peft_type", "LORA"},
                       {"r", lora.rank},
                       {"lora_alpha", whole_alpha ? OrderedJson(std::llround(alpha)) : OrderedJson(alpha)},
                       {"lora_dropout", lora.dropout},
                       {"use_rslora", lora.rank_stabilized},
                       {"target_modules", targets},
                       {"fan_in_fan_out", adapter.model()->config().names.transposed},
                       {"bias", "none"}});
  add_expert_factors(files, adapter.lora(), model.config().names.experts_transposed);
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
  const bool with_lora = adapter.options().lora.has_value();
  const bool head_has_rows = head || (table && model.tied_head && !adapter.options().head_rows);
  if (head_has_rows && !adapter.lora().empty() && adapter.lora().back().base.module == model.names.head) {
    fail(ErrorKind::unsupported, "PEFT's files cannot give the head both LoRA and token rows. Leave ", model.names.head,
         " out of `lora.targets`.");
  }
  const auto add = with_lora ? add_rows_beside_lora : add_rows_alone;
  if (table) add(files, table->base.module, *table);
  if (const auto& second = adapter.per_layer_rows()) add(files, second->base.module, *second);
  if (head) add(files, model.names.head, *head);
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
  if (with_rows) add_rows(files, adapter);
  if (files.tensors.empty()) files.config = nullptr;
  files.tokenizer_files = tokenizer_files_of(base);
  return files;
}

void keep_tower_lora(AdapterFiles& files, const AdapterFiles& start, const DecoderConfig& model) {
  // Under other names, the adapter is now for a class of transformers that may have no such tower.
  const bool keeps_names = std::ranges::any_of(files.tensors, [&](const auto& item) {
    return item.first.ends_with(".lora_A.weight") && start.tensors.contains(item.first);
  });
  for (const auto& [name, tensor] : start.tensors) {
    const auto end = name.find(".lora_");
    if (!keeps_names || end == std::string::npos || !name.starts_with(kPeftPrefix)) continue;
    const auto module = name.substr(kPeftPrefix.size(), end - kPeftPrefix.size());
    if (!model.names.is_in_tower(module)) continue;
    files.tensors[name] = tensor;
    if (name.ends_with(".lora_A.weight")) files.config["target_modules"].push_back(module);
  }
}

}  // namespace tokengraft
