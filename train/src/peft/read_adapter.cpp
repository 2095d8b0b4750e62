#include <algorithm>
#include <array>
#include <utility>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/surgery/architecture.h"
#include "tokengraft/train/adapter_files.h"

#include "peft/peft_config.h"
#include "peft/peft_files.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

/// The model's name for each module that may have LoRA, with its outputs, inputs and experts.
std::map<std::string, std::array<std::int64_t, 3>> lora_modules(const Decoder& model) {
  std::map<std::string, std::array<std::int64_t, 3>> modules;
  for (const auto* linear : model.linears()) {
    for (const auto& projection : linear->projections())
      modules[projection.module] = {projection.weight.outputs(), linear->inputs(), 0};
  }
  for (const auto* layer : model.experts()) {
    const auto& first = *layer->experts().front();
    modules[layer->module()] = {first.outputs(), first.inputs(), std::ssize(layer->experts())};
  }
  return modules;
}

/// Gives the factors the model's names, which depend on the release and the class of transformers that loaded it.
void fit_factors(const Decoder& model, StoredWeights& stored) {
  const auto modules = lora_modules(model);
  const auto given = std::exchange(stored.factors, {});
  stored.lora.targets.clear();
  for (const auto& [module, factors] : given) {
    if (model.config().names.is_in_tower(module)) continue;
    auto found = modules.find(module);
    if (found == modules.end())
      found =
          std::ranges::find_if(modules, [&](const auto& own) { return is_weight_of(own.first + ".weight", module); });
    if (found == modules.end() || !stored.factors.emplace(found->first, factors).second) {
      fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
           ", which is not a linear layer of this model. Use the model that it was trained on.");
    }
    factors.require_shape(module, found->second[0], found->second[1], found->second[2]);
    stored.lora.targets.push_back(found->first);
  }
  if (stored.factors.size() < given.size())
    warn(
        "The adapter's LoRA for a tower, a pooler or a head is left out, as this pass does not go through it. 'merge' "
        "keeps it.");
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

AdapterOptions options_of(const StoredWeights& stored, const BaseTables& base) {
  AdapterOptions options;
  options.all_rows = std::ssize(stored.table.ids) == base.rows && std::ranges::is_sorted(stored.table.ids);
  if (!options.all_rows) options.rows = stored.table.ids;
  if (base.tied ? !stored.tied : stored.head.ids != stored.table.ids) options.head_rows = stored.head.ids;
  if (!stored.factors.empty()) options.lora = stored.lora;
  return options;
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
  const auto tables = BaseTables::of(*model);
  StoredWeights stored(adapter, tables);
  if (!stored.copies.empty()) {
    fail(ErrorKind::unsupported, "The adapter replaces the model's ", in_quotes(stored.copies.begin()->first),
         ", which is no table. Merge it with 'tokengraft merge', and run the result.");
  }
  stored.require_rows_within(tables.rows);
  fit_factors(*model, stored);
  const auto places = per_layer_places(stored);
  if (const auto trained = adapter.record.weights; trained != Quantization::none && trained != model->quantization()) {
    warn(concat("The adapter was trained with `weights=", weights_name(trained), "`, and this model was loaded with ",
                weights_name(model->quantization()), ". open_model loads the one that trained."));
  }

  auto parts = options_of(stored, tables);
  parts.engrams = load_engrams(adapter.engram, adapter.tokenizer_files, *model, base, options);
  parts.llopa = adapter.llopa;
  auto loaded = std::make_shared<Adapter>(model, std::move(parts));
  const auto fill = [](const at::Tensor& parameter, const LazyTensor& values) {
    const at::NoGradGuard no_grad;
    if (!parameter.copy_(values.map()).isfinite().all().item<bool>())
      fail(ErrorKind::damaged, "The adapter holds NaN or infinity. Use an earlier checkpoint of its training.");
  };
  if (loaded->table_rows()) fill(loaded->table_rows()->values, stored.table.values);
  if (places.numel() > 0) {
    const auto& rows = loaded->per_layer_rows()->values;
    fill(rows, LazyTensor(rows.detach().cpu().index_copy(0, places, stored.per_layer.values.map().to(rows.dtype()))));
  }
  if (loaded->head_rows()) fill(loaded->head_rows()->values, stored.head.values);
  for (const auto& factors : loaded->lora()) {
    fill(factors.a, stored.factors.at(factors.base.module).a);
    fill(factors.b, stored.factors.at(factors.base.module).b);
  }
  loaded->eval();
  loaded->attach();
  return loaded;
}

}  // namespace tokengraft
