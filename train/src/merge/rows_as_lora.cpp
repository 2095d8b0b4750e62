#include "merge/rows_as_lora.h"

#include <algorithm>
#include <functional>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/io/loaded_names.h"

#include "merge/table_lora.h"
#include "merge/tied_head.h"
#include "peft/peft_config.h"

namespace tokengraft {
namespace {

/// The table, the head or the per-layer table, and what the adapter does to it.
struct ChangedTable {
  std::string module;
  bool is_head = false;
  MatrixLora change;
};

/// The module of `tensor` as the adapter names it, if it does.
std::string module_named(const AdapterFiles& adapter, const std::string& tensor,
                         const std::function<bool(const std::string&)>& is_it) {
  for (const auto& item : adapter.tensors) {
    const auto name = item.first.substr(item.first.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    for (auto end = name.rfind('.'); end != 0 && end != std::string::npos; end = name.rfind('.', end - 1)) {
      if (is_it(name.substr(0, end))) return name.substr(0, end);
    }
  }
  return tensor.substr(0, tensor.rfind('.'));
}

std::vector<ChangedTable> changed_tables(const Checkpoint& base, const AdapterFiles& adapter, const BaseTables& names,
                                         const StoredWeights& stored) {
  std::vector<ChangedTable> tables;
  const auto add = [&](const std::string& module, bool is_head, const std::string& tensor, const StoredRows& rows) {
    const auto found = stored.factors.find(module);
    const auto* factors = found == stored.factors.end() ? nullptr : &found->second;
    if (auto change = table_change(base.tensor(tensor), rows, factors))
      tables.push_back({module, is_head, std::move(*change)});
  };
  add(module_named(adapter, names.table, std::bind_front(&BaseTables::is_table, names)), false, names.table,
      stored.table);
  if (!names.per_layer.empty()) {
    add(module_named(adapter, names.per_layer, std::bind_front(&BaseTables::is_per_layer, names)), false,
        names.per_layer, stored.per_layer);
  }
  if (!is_headless(base, names, stored)) {
    const auto head = names.head_is_stored ? names.head : tied_head_name(base);
    add(stored.head_module.empty() ? head.substr(0, head.rfind('.')) : stored.head_module, true,
        names.tied ? names.table : names.head, stored.head);
  }
  return tables;
}

/// The first pattern that matches decides.
void put_pattern_first(OrderedJson& patterns, const std::string& module, std::int64_t value) {
  OrderedJson ordered = {{module, value}};
  for (const auto& item : patterns.items()) ordered.emplace(item.key(), OrderedJson(item.value()));
  patterns = std::move(ordered);
}

void add_table_lora(AdapterFiles& files, const ChangedTable& table) {
  auto& config = files.config;
  auto& targets = config["target_modules"];
  if (targets.is_string()) {
    targets = concat("(?:", targets.get<std::string>(), ")|", table.module);
  } else if (std::ranges::count(targets, OrderedJson(table.module)) == 0) {
    targets.push_back(table.module);
  }
  // Some servers read no patterns, so a lower rank is filled up with zeros.
  const auto rank = table.change.a.size(0);
  if (const auto own = PeftConfig(config).lora_of(table.module); own.rank < rank || own.scale() == 0) {
    for (const char* key : {"rank_pattern", "alpha_pattern"}) put_pattern_first(config[key], table.module, rank);
  }
  const auto lora = PeftConfig(config).lora_of(table.module);
  const auto a = at::constant_pad_nd(table.change.a, {0, 0, 0, lora.rank - rank}) / lora.scale();
  const auto b = at::constant_pad_nd(table.change.b, {0, lora.rank - rank});
  const auto name = concat(kPeftPrefix, table.module);
  files.tensors[name + (table.is_head ? ".lora_A.weight" : ".lora_embedding_A")] =
      LazyTensor(table.is_head ? a : b.t());
  files.tensors[name + (table.is_head ? ".lora_B.weight" : ".lora_embedding_B")] =
      LazyTensor(table.is_head ? b : a.t());
}

AdapterFiles with_rows_as_lora(const Checkpoint& given, const AdapterFiles& adapter) {
  const auto base = with_loaded_names(dequantized(given));
  if (gained_tokens(base, fit_base(base, adapter))) {
    fail(
        ErrorKind::mismatch, "The adapter has tokens that ", in_quotes(base.name), " lacks, and LoRA cannot add rows. ",
        "Name the edited model that it was trained on. Or use `rows_only`, which writes a model with those tokens and ",
        "their rows, and a plain LoRA for it.");
  }
  const auto names = BaseTables::of(base);
  const StoredWeights stored(adapter, names);
  require_lora_and_rows(base, adapter, names, stored, "A plain LoRA");
  const auto tables = changed_tables(base, adapter, names, stored);
  if (tables.empty() || (stored.table.ids.empty() && stored.head.ids.empty()))
    fail(ErrorKind::usage,
         "The adapter has no token rows that differ from the model's, so `rows_as_lora` has no work.");

  auto files = adapter;
  files.path.clear();
  files.tables.reset();
  std::erase_if(files.tensors, [](const auto& item) { return item.first.find(".lora_") == std::string::npos; });
  auto& config = files.config;
  if (stored.factors.empty()) {
    const auto rank =
        std::ranges::max(tables, {}, [](const auto& each) { return each.change.a.size(0); }).change.a.size(0);
    config.update({{"peft_type", "LORA"}, {"r", rank}, {"lora_alpha", rank}, {"target_modules", OrderedJson::array()}});
  }
  for (const char* key :
       {"trainable_token_indices", "token_indices", "init_weights", "modules_to_save", "bias", "ensure_weight_tying"})
    config.erase(key);
  for (const auto& table : tables) add_table_lora(files, table);
  return files;
}

}  // namespace

MergeReport write_rows_as_lora(const Checkpoint& base, const AdapterFiles& adapter, const std::filesystem::path& target,
                               const MergeOptions& options) {
  if (options.rows_only || options.dtype || options.quantization != GgufQuantization::none || options.weights)
    fail(ErrorKind::usage,
         "`rows_as_lora` writes an adapter and no model, so it takes no `rows_only`, `dtype` or `weights`.");
  const auto files = with_rows_as_lora(base, adapter);
  const WriteOptions write{.force = options.save.force, .sync = options.save.sync};
  auto sources = base.sources();
  sources.push_back(adapter.path);
  check_target(target, files, write, sources);
  save(files, target, write);
  return {
      .adapter_folder = target, .weights = adapter.record.weights, .stored_type = std::string(dtype_name(DType::F32))};
}

}  // namespace tokengraft
