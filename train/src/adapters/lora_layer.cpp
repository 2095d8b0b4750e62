#include "adapters/lora_layer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/error.h"

#include "adapters/dropout.h"

namespace tokengraft {
namespace {

using detail::add_matmul;
using detail::matmul_into;
using detail::Tensors;

constexpr std::int64_t kMaxRank = 4096;

at::Tensor columns_of(const at::Tensor& output, const LoraFactors& factors) {
  return output.narrow(-1, factors.base.offset, factors.base.weight.outputs());
}

/// The value of the longest ending of `module`, after a dot, that is among `values`.
template <class Value>
std::optional<Value> by_ending(const std::map<std::string, Value>& values, const std::string& module) {
  for (auto dot = std::string::npos; !values.empty();) {
    if (const auto found = values.find(module.substr(dot + 1)); found != values.end()) return found->second;
    dot = module.find('.', dot + 1);
    if (dot == std::string::npos) break;
  }
  return std::nullopt;
}

}  // namespace

double Lora::scale() const {
  const auto size = static_cast<double>(rank);
  return alpha_or_default() / (rank_stabilized ? std::sqrt(size) : size);
}

Lora Lora::for_module(const std::string& module) const {
  const auto own_alpha = by_ending(alphas, module);
  return {.rank = by_ending(ranks, module).value_or(rank),
          .alpha = own_alpha ? own_alpha : alpha,
          .dropout = dropout,
          .rank_stabilized = rank_stabilized,
          .dora = dora,
          .bias = bias};
}

void validate(const Lora& lora) {
  if (lora.dora && lora.bias) fail(ErrorKind::unsupported, "DoRA takes no bias on B, as in PEFT.");
  if (lora.rank < 1 || lora.rank > kMaxRank) {
    fail(ErrorKind::usage, "LoRA's rank must be from 1 to ", kMaxRank, ", not ", lora.rank, ".");
  }
  if (!(lora.alpha_or_default() > 0) || std::isinf(lora.alpha_or_default())) {
    fail(ErrorKind::usage, "LoRA's alpha must be a positive number, not ", lora.alpha_or_default(), ".");
  }
  if (!(lora.dropout >= 0 && lora.dropout < 1)) {
    fail(ErrorKind::usage, "LoRA's dropout must be at least 0 and below 1, not ", lora.dropout, ".");
  }
}

LoraFactors initial_factors(const Projection& base, const Lora& lora, at::ScalarType dtype, at::Generator& generator) {
  const auto options = at::device(base.weight.device()).dtype(dtype);
  const auto in = base.weight.inputs();
  const double bound = 1 / std::sqrt(static_cast<double>(in));
  return {base, at::empty({lora.rank, in}, at::kFloat).uniform_(-bound, bound, generator).to(options),
          at::zeros({base.weight.outputs(), lora.rank}, options), lora.scale()};
}

at::Tensor low_rank_update(const at::Tensor& input, const at::Tensor& a, const at::Tensor& b, double scale) {
  return detail::chosen_linear(detail::chosen_linear(input, a.to(input.dtype())) * scale, b.to(input.dtype()));
}

at::Tensor down_of(const LoraFactors& factors) {
  return factors.kind == LoraKind::tied_head ? factors.b.t() : factors.a;
}

at::Tensor up_of(const LoraFactors& factors) { return factors.kind == LoraKind::tied_head ? factors.a.t() : factors.b; }

LoraLayer::LoraLayer(std::vector<LoraFactors> factors, std::vector<std::shared_ptr<const DoraGains>> gains,
                     double dropout, std::uint64_t first_stream)
    : factors_(std::move(factors)), gains_(std::move(gains)), dropout_(dropout), first_stream_(first_stream) {
  for (const auto& each : factors_) starts_.push_back(starts_.back() + each.a.size(0));
}

at::Tensor LoraLayer::forward(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const {
  if (!gains_.empty() && drops(dropout(), pass.dropout_seed)) return plain(base, input.values, pass);
  auto output = base.is_tuned_for(input.values) ? fused(base, input, pass) : plain(base, input.values, pass);
  if (!gains_.empty()) return with_gains(base, output);
  if (!factors_.front().bias.defined()) return output;
  const auto biases = factors_.front().bias.new_zeros({base.outputs()});
  for (const auto& factors : factors_) columns_of(biases, factors).add_(factors.bias, factors.scale);
  return output + biases.to(output.dtype());
}

at::Tensor LoraLayer::gain(std::size_t index) const {
  const auto& factors = factors_[index];
  return gains_[index]->of(factors.magnitude, down_of(factors), up_of(factors));
}

/// The frozen bias is not scaled. A gain is too near 1 for bf16, so it is applied as a difference.
at::Tensor LoraLayer::with_gains(const FrozenLinear& base, const at::Tensor& output) const {
  Tensors excesses;
  Tensors biases;
  std::size_t next = 0;
  for (const auto& projection : base.projections()) {
    const bool is_adapted = next < factors_.size() && factors_[next].base.offset == projection.offset;
    excesses.push_back(is_adapted ? (gain(next++) - 1).to(output.dtype())
                                  : output.new_zeros({projection.weight.outputs()}));
    if (projection.bias.defined()) biases.push_back(projection.bias);
  }
  return at::addcmul(output, biases.empty() ? output : output - at::cat(biases), at::cat(excesses));
}

at::Tensor LoraLayer::plain(const FrozenLinear& base, const at::Tensor& input, const PassOptions& pass) const {
  const auto output = base.forward(input);
  for (std::size_t i = 0; i < factors_.size(); ++i) {
    const auto& factors = factors_[i];
    const auto kept = dropped(input, dropout(), {pass.dropout_seed, first_stream_ + i});
    auto update = low_rank_update(kept, down_of(factors), up_of(factors), factors.scale);
    // All that DoRA adds is of the input after dropout, so the frozen matrix runs again on that.
    if (!gains_.empty() && !kept.is_same(input))
      update = at::addcmul(update, update + gains_[i]->matrix().forward(kept), (gain(i) - 1).to(input.dtype()));
    columns_of(output, factors).add_(update);
  }
  return output;
}

at::Tensor LoraLayer::part_of(const at::Tensor& stacked, std::int64_t axis, std::size_t index) const {
  return stacked.narrow(axis, starts_[index], starts_[index + 1] - starts_[index]);
}

void LoraLayer::scale_rows(const at::Tensor& stacked, double kept) const {
  const auto first = factors_.front().scale;
  if (std::ranges::all_of(factors_, [&](const LoraFactors& each) { return each.scale == first; })) {
    stacked.mul_(first / kept);
    return;
  }
  for (std::size_t i = 0; i < factors_.size(); ++i) part_of(stacked, 0, i).mul_(factors_[i].scale / kept);
}

/// Without dropout, all the projections' A make one product. Every product with a B adds into the base's result.
at::Tensor LoraLayer::fused(const FrozenLinear& base, const LinearInput& given, const PassOptions& pass) const {
  const auto& input = given.values;
  Tensors inputs{input};
  Tensors as;
  Tensors masks;
  for (const auto& factors : factors_) {
    as.push_back(down_of(factors));
    inputs.insert(inputs.end(), {as.back(), up_of(factors)});
    if (drops(dropout(), pass.dropout_seed))
      masks.push_back(kept_mask(input, dropout_, {pass.dropout_seed, first_stream_ + masks.size()}));
  }
  const double kept = masks.empty() ? 1 : 1 - dropout_;
  at::Tensor output;
  Tensors saved;
  {
    const at::NoGradGuard no_grad;
    output = base.forward(input);
    auto scaled_a = at::cat(as);
    scale_rows(scaled_a, kept);
    scaled_a = scaled_a.to(input.dtype());
    const auto low = at::empty({input.size(0), scaled_a.size(0)}, input.options());
    if (masks.empty()) matmul_into(low, input, scaled_a.t());
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      const auto own = part_of(low, 1, i);
      if (!masks.empty()) matmul_into(own, input * masks[i], part_of(scaled_a, 0, i).t());
      add_matmul(columns_of(output, factors_[i]), own, inputs[2 + 2 * i].to(input.dtype()).t());
    }
    saved = {given.remake ? given.source : input, scaled_a, low};
  }
  saved.insert(saved.end(), masks.begin(), masks.end());
  const auto self = std::static_pointer_cast<const LoraLayer>(shared_from_this());
  const Step step{base.shared_from_this(), kept, input.requires_grad(), given.remake};
  return detail::with_backward(std::move(output), inputs, std::move(saved),
                               std::bind_front(&LoraLayer::gradients, self, step));
}

Tensors LoraLayer::gradients(const Step& step, const at::Tensor& gradient, const Tensors& saved) const {
  const auto x = step.remake ? step.remake(saved[0]) : saved[0];
  const auto& scaled_a = saved[1];
  const auto& low = saved[2];
  const auto masks = std::span(saved).subspan(3);
  const auto count = factors_.size();

  Tensors results(1 + 2 * count);
  const auto low_gradient = at::empty_like(low);
  for (std::size_t i = 0; i < count; ++i) {
    const auto part = columns_of(gradient, factors_[i]);
    matmul_into(part_of(low_gradient, 1, i), part, up_of(factors_[i]).to(x.dtype()));
    results[2 + 2 * i] = detail::matmul(part_of(low, 1, i).t(), part).t();
  }
  if (step.input_needs_gradient) results[0] = step.base->input_gradient(gradient);
  const auto a_gradient = at::empty_like(scaled_a);
  if (masks.empty()) {
    matmul_into(a_gradient, low_gradient.t(), x);
    if (step.input_needs_gradient) add_matmul(results[0], low_gradient, scaled_a);
  }
  for (std::size_t i = 0; i < masks.size(); ++i) {
    const auto own = part_of(low_gradient, 1, i);
    const auto mask = masks[i].to(x.dtype());
    matmul_into(part_of(a_gradient, 0, i), own.t(), x * mask);
    if (step.input_needs_gradient) results[0].addcmul_(detail::matmul(own, part_of(scaled_a, 0, i)), mask);
  }
  scale_rows(a_gradient, step.kept);
  for (std::size_t i = 0; i < count; ++i) results[1 + 2 * i] = part_of(a_gradient, 0, i);
  return results;
}

}  // namespace tokengraft
