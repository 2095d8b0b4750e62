#include "tokengraft/train/adapter.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "tokengraft/core/error.h"

#include "adapters/parts.h"

namespace tokengraft {

Adapter::Adapter(std::shared_ptr<Decoder> model, AdapterOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  const auto add = [this](const char* name, const std::shared_ptr<AdapterPart>& part) {
    if (part) parts_.push_back(register_module(name, part));
  };
  add("rows", make_rows_part(*model_, options_, rows_));
  add("lora", make_lora_part(*model_, options_, lora_));
  add("engram", make_engram_part(*model_, options_));
  add("llopa", make_llopa_part(*model_, options_));
  if (parts_.empty())
    fail(ErrorKind::usage, "There is nothing to train. Name some rows, a LoRA rank, Engram layers or specials.");

  Hooks hooks{model_.get()};
  for (const auto& part : parts_ | std::views::reverse) part->hook_into(hooks);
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
