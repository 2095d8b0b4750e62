#include "tokengraft/train/adapted_layers.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/error.h"

#include "adapters/lora_layer.h"
#include "adapters/parts.h"
#include "adapters/row_overlay.h"

namespace tokengraft {
namespace {

void freeze(const torch::nn::Module& layer) {
  for (auto& parameter : layer.parameters()) {
    parameter.set_requires_grad(false);
    parameter.mutable_grad().reset();  // Or an optimiser would go on applying it.
  }
}

}  // namespace

LoraLinearImpl::LoraLinearImpl(torch::nn::Linear base, Lora lora, std::uint64_t seed)
    : base_(std::move(base)), lora_(std::move(lora)) {
  validate(lora_);
  if (lora_.dora || lora_.bias) fail(ErrorKind::unsupported, "LoraLinear is plain LoRA, without DoRA or a bias.");
  auto generator = at::detail::createCPUGenerator(seed);
  const auto factors =
      initial_factors({.weight = base_->weight}, lora_, trained_dtype(base_->weight.scalar_type()), generator);
  a = register_parameter("a", factors.a);
  b = register_parameter("b", factors.b);
  freeze(*base_);
}

at::Tensor LoraLinearImpl::forward(const at::Tensor& input) {
  return base_(input) + low_rank_update(dropped(input, is_training() ? lora_.dropout : 0, {}), a, b, lora_.scale());
}

TokenRowsImpl::TokenRowsImpl(torch::nn::Embedding table, const std::vector<std::int64_t>& ids, torch::nn::Linear head)
    : table_(std::move(table)), head_(std::move(head)) {
  if (ids.empty()) fail(ErrorKind::usage, "There is nothing to train. Name some rows.");
  const auto overlay = [&](const char* name, const at::Tensor& weight) {
    return register_module(
        name, std::make_shared<RowOverlay>(Projection{.weight = weight}, ids, trained_dtype(weight.scalar_type())));
  };
  over_table_ = overlay("table", table_->weight);
  if (head_) {
    const bool tied = head_->weight.const_data_ptr() == table_->weight.const_data_ptr();
    over_head_ = tied ? over_table_ : overlay("head", head_->weight);
    freeze(*head_);
  }
  freeze(*table_);
}

at::Tensor TokenRowsImpl::forward(const at::Tensor& ids) { return over_table_->embed(ids, table_(ids)); }

at::Tensor TokenRowsImpl::logits(const at::Tensor& hidden) {
  if (!head_) fail(ErrorKind::usage, "These token rows have no head. Pass one when making them.");
  const auto flat = hidden.reshape({-1, hidden.size(-1)});
  auto shape = hidden.sizes().vec();
  shape.back() = head_->weight.size(0);
  return over_head_->correct_logits(head_(flat), flat, over_head_->rows().base.weight).view(shape);
}

void TokenRowsImpl::merge() {
  const at::NoGradGuard no_grad;
  for (const auto& overlay : {over_table_, over_head_}) {
    if (!overlay) continue;
    const auto& [base, ids, values] = overlay->rows();
    const auto table = base.weight.matrix();
    table.index_copy_(0, at::tensor(ids, at::kLong).to(values.device()), values.to(table.dtype()));
  }
}

}  // namespace tokengraft
