#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/train/adapter_files.h"

#include "adapters/parts.h"
#include "peft/expert_factors.h"
#include "peft/peft_config.h"
#include "peft/peft_files.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

[[noreturn]] void fail_not_finite() {
  fail(ErrorKind::damaged, "The adapter holds NaN or infinity. Use an earlier checkpoint of its training.");
}

/// An alpha that was worked back from a scale is a whole number again, if it was one.
double rounded_alpha(double alpha) {
  return std::abs(alpha - std::round(alpha)) < 1e-12 * alpha ? std::round(alpha) : alpha;
}

struct LoraPlace {
  std::int64_t outputs = 0;
  std::int64_t inputs = 0;
  std::int64_t experts = 0;
  LoraKind kind = LoraKind::linear;
};

/// By the model's name for each module that may have LoRA.
std::map<std::string, LoraPlace> lora_places(const Decoder& model) {
  std::map<std::string, LoraPlace> places;
  for (const auto& [linears, kind] :
       {std::pair(model.linears(), LoraKind::linear), {model.routers(), LoraKind::router}}) {
    for (const auto* linear : linears) {
      for (const auto& projection : linear->projections())
        places[projection.module] = {projection.weight.outputs(), linear->inputs(), 0, kind};
    }
  }
  for (const auto* layer : model.experts()) {
    const auto& first = *layer->experts().front();
    places[layer->module()] = {first.outputs(), first.inputs(), std::ssize(layer->experts()), LoraKind::experts};
  }
  for (const auto* table : model.tables()) {
    const auto& weight = table->table().weight;
    places[table->table().module] = {weight.inputs(), weight.outputs(), 0, LoraKind::table};
  }
  return places;
}

/// Gives the factors the model's names, and `lora` their targets, ranks and alphas.
void fit_factors(const Decoder& model, StoredWeights& stored) {
  const auto places = lora_places(model);
  std::set<std::string> modules;
  for (const auto& item : places) modules.insert(item.first);
  stack_expert_factors(stored.factors, model.config());
  auto& lora = stored.lora;
  lora.keeps_tie = stored.head_shares_lora;
  const auto* on_table = stored.table_lora(BaseTables::of(model));
  const double table_scale = on_table != nullptr ? on_table->scale : 0;
  for (const auto& [module, factors] : std::exchange(stored.factors, {})) {
    const auto* own = own_name(modules, module);
    if (own == nullptr || factors.on_table != (places.at(*own).kind == LoraKind::table) ||
        !stored.factors.emplace(*own, factors).second) {
      fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module), ", which is not a ",
           factors.on_table ? "table that takes it in" : "linear layer of",
           " this model. Use the model that it was trained on.");
    }
    const auto& place = places.at(*own);
    factors.require_shape(module, place.outputs, place.inputs, place.experts);
    // Older adapters have dropout there, but PEFT no longer loads one that does.
    if (place.kind == LoraKind::experts || place.kind == LoraKind::router) lora.dropout = 0;
    const bool is_shared = stored.head_shares_lora && *own == model.config().names.head;
    if (is_shared && factors.scale == table_scale) continue;
    if (!is_shared) lora.targets.push_back(*own);
    const Lora unit{.rank = factors.b.shape().back(), .alpha = 1, .rank_stabilized = lora.rank_stabilized};
    if (unit.rank != lora.rank) lora.ranks[*own] = unit.rank;
    if (is_shared || lora.for_module(*own).scale() != factors.scale)
      lora.alphas[*own] = rounded_alpha(factors.scale / unit.scale());
  }
}

/// A module's copy also has its buffers, which never train.
bool is_as_in(const Checkpoint& base, const std::string& name, const LazyTensor& values) {
  return std::ranges::any_of(base.tensors, [&](const auto& item) {
    const auto& own = item.second;
    return own.shape() == values.shape() && is_plain_float(own.dtype()) && is_weight_of(item.first + ".weight", name) &&
           same_bytes(own.to(values.dtype()).bytes(), values.bytes());
  });
}

/// Gives the copies the model's names.
void fit_copies(const Decoder& model, const Checkpoint& base, StoredWeights& stored) {
  if (stored.copies.empty()) return;
  // BERT's kind has the head's bias under a second name.
  if (auto twin = stored.copies.extract(model.config().names.head_bias))
    stored.copies.emplace(model.config().names.head + ".bias", std::move(twin.mapped()));
  const auto listed = trainable_weights(model);
  const std::set<std::string> names(listed.begin(), listed.end());
  std::set<std::string> modules;
  for (const auto& name : names) modules.insert(name.substr(0, name.rfind('.')));
  for (const auto& [name, values] : std::exchange(stored.copies, {})) {
    const auto dot = std::min(name.rfind('.'), name.size());
    const auto* module = own_name(modules, name.substr(0, dot));
    if (name.ends_with("_bias") && is_as_in(base, name, values)) continue;  // It would bring its whole module.
    if (module == nullptr || !names.contains(*module + name.substr(dot))) {
      if (is_as_in(base, name, values)) continue;
      fail(ErrorKind::unsupported, "The adapter replaces the model's ", in_quotes(name),
           ", which no pass can take from an adapter. Merge it with 'tokengraft merge', and run the result.");
    }
    stored.copies[*module + name.substr(dot)] = values;
  }
}

void drop_towers(const TensorNames& names, StoredWeights& stored) {
  const auto is_in_tower = [&](const auto& item) { return names.is_in_tower(item.first); };
  if (std::erase_if(stored.factors, is_in_tower) + std::erase_if(stored.copies, is_in_tower) == 0) return;
  warn(
      "What the adapter has for a tower, a pooler or a head is left out, as this pass does not go through it. 'merge' "
      "keeps it.");
}

/// As the model keeps its own: the CPU's products widen bf16 as they read it.
at::Tensor frozen_matrix(const LazyTensor& stored, const Decoder& model) {
  if (const auto [least, greatest] = value_range(stored); !std::isfinite(least + greatest)) fail_not_finite();
  const bool as_stored = stored.dtype() == DType::BF16 && model.device().is_cpu() && model.ops() == Ops::tuned;
  return as_stored ? stored.map() : stored.map().to(model.device(), model.dtype());
}

/// Where the adapter's stored per-layer rows lie among those that train.
at::Tensor per_layer_places(const StoredWeights& stored) {
  std::map<std::int64_t, std::int64_t> by_id;
  for (const auto id : stored.table.ids) by_id.emplace(id, std::ssize(by_id));
  std::vector<std::int64_t> places;
  for (const auto id : stored.per_layer.ids) {
    if (!by_id.contains(id))
      fail(ErrorKind::unsupported, "The adapter has a per-layer row for id ", id,
           ", but no input row. Merge it, and run the result.");
    places.push_back(by_id.at(id));
  }
  return at::tensor(places, at::kLong);
}

AdapterOptions options_of(const StoredWeights& stored, const BaseTables& base, const Decoder& model) {
  AdapterOptions options;
  if (stored.table.frozen) options.frozen_table = frozen_matrix(stored.table.values, model);
  if (stored.head.frozen)
    options.frozen_head =
        base.tied && stored.table.frozen ? options.frozen_table : frozen_matrix(stored.head.values, model);
  const auto table = stored.table.frozen ? std::vector<std::int64_t>() : stored.table.ids;
  const auto head = stored.head.frozen ? std::vector<std::int64_t>() : stored.head.ids;
  options.all_rows = std::ssize(table) == base.rows && std::ranges::is_sorted(table);
  if (!options.all_rows) options.rows = table;
  if (head != table || (base.tied && !stored.tied)) options.head_rows = head;
  if (!stored.factors.empty()) options.lora = stored.lora;
  for (const auto& item : stored.copies) options.modules.push_back(item.first);
  return options;
}

/// Older releases of PEFT train a tensor such as dt_bias alone. Here it brings its module, which then takes no LoRA.
void require_lora_apart_from_copies(const StoredWeights& stored) {
  const auto whole = whole_modules(std::views::keys(stored.copies));
  for (const auto& item : stored.factors) {
    if (!lies_within(item.first + ".weight", whole)) continue;
    fail(ErrorKind::unsupported, "The adapter has LoRA for ", in_quotes(item.first),
         ", in a module whose own tensors it replaces too. Merge it with 'tokengraft merge', and run the result.");
  }
}

}  // namespace

AdapterFiles open_peft_files(const std::string& source) {
  const std::filesystem::path given = source;
  if (std::filesystem::exists(given) && !std::filesystem::exists(given / kPeftConfigFile))
    fail(ErrorKind::not_found, in_quotes(source), " is not an adapter: name a folder with ", kPeftConfigFile, ".");
  auto folder = Checkpoint::open(source);
  if (std::filesystem::exists(folder.path / kPeftWeightsFile))  // A whole model may lie beside it.
    folder.tensors = open_safetensors(folder.path / kPeftWeightsFile).tensors;
  AdapterFiles adapter{folder.path, folder.config(kPeftConfigFile), std::move(folder.tensors)};
  (void)PeftConfig(adapter.config);
  adapter.tokenizer_files = tokenizer_files_of(folder);
  return adapter;
}

std::shared_ptr<Adapter> load_adapter(const std::shared_ptr<Decoder>& model, const AdapterFiles& adapter,
                                      const Checkpoint& base, const LoadOptions& options) {
  auto tables = BaseTables::of(*model);
  if (base.gguf) tables.file_with_copy = BaseTables::of(base).file_with_copy;
  StoredWeights stored(adapter, tables);
  stored.require_rows_within(tables.rows);
  drop_towers(model->config().names, stored);
  fit_copies(*model, base, stored);
  fit_factors(*model, stored);
  require_lora_apart_from_copies(stored);
  const auto places = per_layer_places(stored);
  if (const auto trained = adapter.record.weights; trained != Quantization::none && trained != model->quantization()) {
    warn(concat("The adapter was trained with `weights=", weights_name(trained), "`, and this model was loaded with ",
                weights_name(model->quantization()), ". open_model loads the one that trained."));
  }

  auto parts = options_of(stored, tables, *model);
  parts.engrams = load_engrams(adapter.engram, adapter.tokenizer_files, *model, base, options);
  parts.llopa = adapter.llopa;
  auto loaded = std::make_shared<Adapter>(model, std::move(parts));
  const auto fill = [](const at::Tensor& parameter, const LazyTensor& values) {
    const at::NoGradGuard no_grad;
    if (!parameter.copy_(values.map()).isfinite().all().item<bool>()) fail_not_finite();
  };
  if (loaded->table_rows()) fill(loaded->table_rows()->values, stored.table.values);
  if (places.numel() > 0) {
    const auto& rows = loaded->per_layer_rows()->values;
    fill(rows, LazyTensor(rows.detach().cpu().index_copy(0, places, stored.per_layer.values.map().to(rows.dtype()))));
  }
  if (loaded->head_rows()) fill(loaded->head_rows()->values, stored.head.values);
  for (const auto& factors : loaded->lora()) {
    const auto& own = stored.factors.at(factors.base.module);
    if (own.magnitude) fill(factors.magnitude, *own.magnitude);
    if (own.bias) fill(factors.bias, *own.bias);
    if (factors.kind == LoraKind::tied_head) continue;
    fill(factors.a, own.a);
    fill(factors.b, own.b);
  }
  for (const auto& [name, values] : loaded->weights()) {
    const auto own = stored.copies.find(name);
    if (own == stored.copies.end()) continue;
    if (own->second.shape() != values.sizes().vec()) {
      fail(ErrorKind::mismatch, "The adapter's ", in_quotes(name), " has shape ", shape_text(own->second.shape()),
           ", but the model's has ", values.sizes(), ". Use the model that it was trained on.");
    }
    fill(values, own->second);
  }
  loaded->eval();
  loaded->attach();
  return loaded;
}

}  // namespace tokengraft
