#include "tokengraft/train/adapter.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "tokengraft/core/error.h"

#include "adapters/parts.h"

namespace tokengraft {
namespace {

/// Rows are laid over what the other parts give, which is right only for plain LoRA on the head.
void require_rows_apart_from_lora(const Adapter& adapter) {
  if (adapter.table_rows() && has_lora_tables(adapter))
    fail(ErrorKind::unsupported,
         "The input table cannot have both LoRA and token rows. Drop it from `lora.targets`, or pass `rows=none`.");
  if (head_has_rows(adapter) && adapter.options().frozen_head.defined())
    fail(ErrorKind::unsupported, "A frozen head takes no token rows.");
  if (head_has_rows(adapter) && head_has_lora(adapter) && adapter.options().lora->dora)
    fail(ErrorKind::unsupported, "The head cannot have both DoRA and token rows. Drop it from `lora.targets`.");
}

/// A loss runs a masked head's own layer and norm together with the head, whose hook must so list what trains in them.
void list_with_head(const Adapter& adapter, Hooks& hooks) {
  const auto& names = adapter.model()->config().names;
  std::vector<at::Tensor> inside;
  for (const auto& each : adapter.lora()) {
    if (each.base.module == names.transform) inside = {each.a, each.b, each.magnitude, each.bias};
  }
  for (const auto& [name, values] : adapter.weights()) {
    if (name.starts_with(names.transform + '.') || name.starts_with(names.transform_norm + '.'))
      inside.push_back(values);
  }
  if (inside.empty()) return;
  auto& hook = hooks.linears[&adapter.model()->head()];
  std::ranges::copy_if(inside, std::back_inserter(hook.parameters), &at::Tensor::defined);
  if (hook.forward) return;
  hook.forward = [](const FrozenLinear& head, const LinearInput& input, const PassOptions&) {
    return head.forward(input.values);
  };
}

}  // namespace

bool head_has_rows(const Adapter& adapter) {
  return adapter.head_rows() ||
         (adapter.table_rows() && adapter.model()->config().tied_head && !adapter.options().head_rows);
}

bool head_has_lora(const Adapter& adapter) {
  return !adapter.lora().empty() && adapter.lora().back().base.module == adapter.model()->config().names.head;
}

bool has_lora_tables(const Adapter& adapter) {
  const auto& model = *adapter.model();
  return adapter.options().frozen_table.defined() || std::ranges::any_of(adapter.lora(), [&](const LoraFactors& each) {
           return each.base.module == model.input_table().table().module ||
                  (model.per_layer_table() != nullptr && each.base.module == model.per_layer_table()->table().module);
         });
}

Adapter::Adapter(std::shared_ptr<Decoder> model, AdapterOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  const auto add = [this](const char* name, const std::shared_ptr<AdapterPart>& part) {
    if (part) parts_.push_back(register_module(name, part));
  };
  add("rows", make_rows_part(*model_, options_, rows_));
  add("weights", make_weights_part(*model_, options_, weights_));
  add("lora", make_lora_part(*model_, options_, weights_, lora_));
  require_rows_apart_from_lora(*this);
  add("engram", make_engram_part(*model_, options_));
  add("llopa", make_llopa_part(*model_, options_));
  if (parts_.empty())
    fail(ErrorKind::usage,
         "There is nothing to train. Name some rows, a LoRA rank, modules, Engram layers or specials.");

  Hooks hooks{model_.get()};
  for (const auto& part : parts_ | std::views::reverse) part->hook_into(hooks);
  list_with_head(*this, hooks);
  hooks_ = std::make_shared<const Hooks>(std::move(hooks));
}

std::vector<TrainedTensor> Adapter::trained_tensors() const {
  std::vector<TrainedTensor> all;
  for (const auto& part : parts_) std::ranges::move(part->trained_tensors(), std::back_inserter(all));
  return all;
}

void Adapter::attach() {
  if (model_->default_hooks() == hooks_) return;
  if (model_->default_hooks() || (hooks_->schedule && model_->schedule()))
    fail(ErrorKind::usage, "The model has an adapter already. Detach or merge that one first.");
  model_->set_default_hooks(hooks_);
}

void Adapter::detach() {
  if (model_->default_hooks() == hooks_) model_->set_default_hooks(nullptr);
}

std::shared_ptr<Adapter> attach(std::shared_ptr<Decoder> model, AdapterOptions options) {
  auto adapter = std::make_shared<Adapter>(std::move(model), std::move(options));
  adapter->attach();
  return adapter;
}

}  // namespace tokengraft
