#include <algorithm>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/train/adapter_files.h"

#include "folder/engram_file.h"
#include "peft/peft_config.h"
#include "peft/peft_files.h"
#include "peft/stored_weights.h"

namespace tokengraft {
namespace {

void check_factors(const Decoder& model, const StoredWeights& stored) {
  std::map<std::string, at::Tensor> weights;
  for (const auto* linear : model.linears()) {
    for (const auto& projection : linear->projections()) weights[projection.module] = projection.weight;
  }

  for (const auto& [module, factors] : stored.factors) {
    const auto weight = weights.find(module);
    if (weight == weights.end()) {
      fail(ErrorKind::mismatch, "The adapter has LoRA for ", in_quotes(module),
           ", which is not a linear layer of this model. Use the model that it was trained on.");
    }
    factors.require_shape(module, weight->second.size(0), weight->second.size(1));
  }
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
  const StoredWeights stored(adapter, tables);
  stored.require_rows_within(tables.rows);
  check_factors(*model, stored);

  auto parts = options_of(stored, tables);
  parts.engrams = load_engrams(adapter, *model, base, options);
  parts.llopa = adapter.llopa;
  auto loaded = std::make_shared<Adapter>(model, std::move(parts));
  const auto fill = [](const at::Tensor& parameter, const LazyTensor& values) {
    const at::NoGradGuard no_grad;
    if (!parameter.copy_(values.map()).isfinite().all().item<bool>())
      fail(ErrorKind::damaged, "The adapter holds NaN or infinity. Use an earlier checkpoint of its training.");
  };
  if (loaded->table_rows()) fill(loaded->table_rows()->values, stored.table.values);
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
