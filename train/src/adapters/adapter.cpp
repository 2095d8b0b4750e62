#include "tokengraft/train/adapter.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/engram_layers.h"
#include "tokengraft/core/error.h"
#include "tokengraft/train/engram_adapter.h"

#include "adapters/lora_layer.h"
#include "adapters/row_overlay.h"

namespace tokengraft {
namespace {

/// The head comes last.
std::vector<FrozenLinear*> all_linears(Decoder& model) {
  std::vector<FrozenLinear*> linears;
  for (std::int64_t layer = 0; layer < model.config().layer_count(); ++layer) {
    std::ranges::copy(model.linears(layer), std::back_inserter(linears));
  }
  linears.push_back(&model.head());
  return linears;
}

bool matches(const std::string& target, const Projection& projection) {
  return projection.module == target || projection.module.ends_with('.' + target);
}

void require_matches(const std::vector<std::string>& targets, const std::vector<FrozenLinear*>& linears) {
  for (const auto& target : targets) {
    bool found = false;
    std::set<std::string> endings;
    for (const auto* linear : linears) {
      for (const auto& projection : linear->projections()) {
        found = found || matches(target, projection);
        endings.insert(projection.module.substr(projection.module.rfind('.') + 1));
      }
    }
    if (found) continue;
    std::string list;
    for (const auto& ending : endings) list += (list.empty() ? "" : ", ") + ending;
    fail(ErrorKind::not_found, "The LoRA target ", in_quotes(target), " names no linear layer. This model's end in ",
         list, ".");
  }
}

bool is_targeted(const Lora& lora, const Projection& projection, bool is_head) {
  if (lora.targets.empty()) return !is_head;
  return std::ranges::any_of(lora.targets, [&](const std::string& target) { return matches(target, projection); });
}

std::vector<std::int64_t> table_ids(const AdapterOptions& options, std::int64_t vocab_size) {
  if (!options.all_rows) return options.rows;
  std::vector<std::int64_t> ids(vocab_size);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

/// `lora` may be null.
at::Tensor head_logits(const FrozenLinear& head, const at::Tensor& hidden, const RowOverlay& rows,
                       const LoraLayer* lora) {
  if (!rows.whole()) {
    return rows.correct_logits(lora != nullptr ? lora->forward(head, hidden) : head.product(hidden), hidden);
  }
  const auto logits = at::linear(hidden, rows.rows().values.to(hidden.dtype()), head.projections().front().bias);
  return lora != nullptr ? lora->add_updates(logits, hidden) : logits;
}

bool has_adapter(Decoder& model, const AdapterOptions& wanted) {
  for (std::int64_t layer = 0; layer < model.config().layer_count(); ++layer) {
    if (is_engram_overridden(model, layer)) return true;
  }
  return model.input_table().adapter || (wanted.llopa && model.llopa) ||
         std::ranges::any_of(all_linears(model), [](const auto* linear) { return linear->adapter != nullptr; });
}

}  // namespace

Adapter::Adapter(std::shared_ptr<Decoder> model, AdapterOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  const auto linears = all_linears(*model_);
  auto& table = model_->input_table();
  auto& head = model_->head();
  if (has_adapter(*model_, options_)) {
    fail(ErrorKind::usage, "The model has an adapter already. Detach or merge that one first.");
  }
  const auto dtype = at::promote_types(model_->dtype(), at::kFloat);
  const auto overlay = [&](const char* name, const Projection& base, const std::vector<std::int64_t>& ids,
                           std::optional<TrainedRows>& listed) -> std::shared_ptr<RowOverlay> {
    if (ids.empty()) return nullptr;
    auto made = register_module(name, std::make_shared<RowOverlay>(base, ids, dtype));
    listed = made->rows();
    return made;
  };
  const auto ids = table_ids(options_, model_->config().vocab_size);
  const auto over_table = overlay("table", table.table(), ids, table_rows_);
  const auto over_head =
      model_->config().tied_head && !options_.head_rows
          ? over_table
          : overlay("head", head.projections().front(), options_.head_rows.value_or(ids), head_rows_);

  std::map<FrozenLinear*, std::shared_ptr<LoraLayer>> layers;
  if (const auto& lora = options_.lora) {
    validate(*lora);
    require_matches(lora->targets, linears);
    auto generator = at::detail::createCPUGenerator(options_.seed);
    for (auto* linear : linears) {
      std::vector<LoraFactors> factors;
      for (const auto& projection : linear->projections()) {
        if (!is_targeted(*lora, projection, linear == &head)) continue;
        factors.push_back(initial_factors(projection, *lora, dtype, generator));
      }
      if (factors.empty()) continue;
      const auto name = concat("lora", layers.size());
      layers[linear] = register_module(name, std::make_shared<LoraLayer>(factors, *lora, lora_.size()));
      lora_.insert(lora_.end(), factors.begin(), factors.end());
    }
  }
  for (const auto& [layer, engram] : options_.engrams) {
    require_engram_fit(engram->config(), layer, model_->config());
    if (const auto known = engram->id_map().numel(); known < model_->config().vocab_size)
      fail(ErrorKind::mismatch, "Engram's id map has ", known, " tokens, but the model has ",
           model_->config().vocab_size, ".");
    register_module(concat("engram", layer), engram);
  }
  const auto llopa =
      options_.llopa ? register_module("llopa", std::make_shared<Llopa>(*model_, *options_.llopa)) : nullptr;
  if (children().empty())
    fail(ErrorKind::usage, "There is nothing to train. Name some rows, a LoRA rank, Engram layers or specials.");

  if (llopa) install_llopa(*model_, llopa);
  for (const auto& [layer, engram] : options_.engrams) override_engram(*model_, layer, engram);
  for (const auto& [linear, layer] : layers) linear->adapter = std::bind_front(&LoraLayer::forward, layer);
  if (over_table) {
    table.adapter = [over_table](const FrozenTable& base, const at::Tensor& input) {
      return over_table->embed(input, base.rows(input));
    };
  }
  if (over_head) {
    head.adapter = [over_head, lora = layers[&head]](const FrozenLinear& base, const at::Tensor& hidden) {
      return head_logits(base, hidden, *over_head, lora.get());
    };
  }
}

void Adapter::detach() {
  if (!std::exchange(attached_, false)) return;
  model_->input_table().adapter = nullptr;
  for (auto* linear : all_linears(*model_)) linear->adapter = nullptr;
  for (const auto& entry : options_.engrams) override_engram(*model_, entry.first, nullptr);
  if (options_.llopa) install_llopa(*model_, nullptr);
}

std::shared_ptr<Adapter> attach(std::shared_ptr<Decoder> model, AdapterOptions options) {
  return std::make_shared<Adapter>(std::move(model), std::move(options));
}

}  // namespace tokengraft
