#include "tokengraft/train/adamw.h"

#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/train/adapter.h"

namespace tokengraft {
namespace {

constexpr double kTableRateFactor = 5;

std::vector<ParameterGroup> groups_of(const Adapter& adapter, const AdapterRates& rates) {
  const double rows = rates.row_learning_rate.value_or(rates.learning_rate);
  const double engram = rates.engram_learning_rate.value_or(kEngramRateFactor * rates.learning_rate);
  std::vector<ParameterGroup> groups;
  for (const auto& [wanted, rate] :
       {std::pair{RateGroup::table_rows, rows},
        {RateGroup::head_rows, rates.head_learning_rate.value_or(rows)},
        {RateGroup::general, rates.learning_rate},
        {RateGroup::engram, engram},
        {RateGroup::engram_tables, kTableRateFactor * engram},
        {RateGroup::matrices, rates.module_learning_rate.value_or(kModuleRateFactor * rates.learning_rate)}}) {
    groups.push_back({{}, rate, rates.weight_decay, {}, wanted == RateGroup::engram_tables});
    for (const auto& tensor : adapter.trained_tensors()) {
      if (tensor.group != wanted) continue;
      groups.back().parameters.push_back(tensor.values);
      groups.back().names.push_back(tensor.name);
    }
  }
  return groups;
}

at::Tensor no_rows_of(const at::Tensor& table) {
  return at::_sparse_coo_tensor_unsafe(at::empty({1, 0}, table.options().dtype(at::kLong)),
                                       table.new_empty({0, table.size(1)}), table.sizes());
}

}  // namespace

AdamW::AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options)
    : options_(options), gradient_(at::zeros({0})), steps_(at::zeros({}, at::kLong)) {
  std::erase_if(groups, [](const ParameterGroup& group) { return group.parameters.empty(); });
  if (groups.empty()) fail(ErrorKind::usage, "The optimiser has no parameters.");
  if (!(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1 && options.epsilon > 0))
    fail(ErrorKind::usage, "AdamW's betas must be from 0 to below 1, and its epsilon above 0.");
  std::int64_t size = 0;
  for (auto& given : groups) {
    auto& group = groups_.emplace_back(Group{std::move(given)});
    if (!(std::isfinite(group.learning_rate) && group.learning_rate >= 0 && group.weight_decay >= 0))
      fail(ErrorKind::usage, "A learning rate and a weight decay must be 0 or more.");
    for (const auto& parameter : group.parameters) {
      group.means.push_back(at::zeros_like(parameter));
      group.variances.push_back(at::zeros_like(parameter));
      if (group.sparse && parameter.dim() != 2)
        fail(ErrorKind::usage, "A sparse group has matrices, not a tensor of ", parameter.sizes(), ".");
      if (group.sparse) continue;
      if (size == 0) gradient_ = parameter.new_empty({0});
      if (!parameter.is_contiguous() || parameter.dtype() != gradient_.dtype() ||
          parameter.device() != gradient_.device())
        fail(ErrorKind::usage, "The optimiser's parameters must be contiguous, of one dtype and on one device.");
      size += parameter.numel();
    }
  }
  gradient_ = gradient_.new_empty({size});
  std::int64_t offset = 0;
  for (auto& group : groups_) {
    if (group.sparse) continue;
    for (const auto& parameter : group.parameters) {
      // Autograd must not know it as a view, which LibTorch's own optimisers cannot clear.
      group.gradients.push_back(gradient_.narrow(0, offset, parameter.numel()).view_as(parameter).variable_data());
      offset += parameter.numel();
    }
  }
  zero_grad();
}

AdamW::AdamW(const Adapter& adapter, const AdapterRates& rates, const AdamWOptions& options)
    : AdamW(groups_of(adapter, rates), options) {}

void AdamW::zero_grad() {
  gradient_.zero_();
  for (const auto& group : groups_) {
    for (std::size_t i = 0; i < group.parameters.size(); ++i)
      group.parameters[i].mutable_grad() = group.sparse ? no_rows_of(group.parameters[i]) : group.gradients[i];
  }
}

std::vector<at::Tensor> AdamW::tables() const {
  std::vector<at::Tensor> all;
  for (const auto& group : groups_) {
    if (group.sparse) all.insert(all.end(), group.parameters.begin(), group.parameters.end());
  }
  return all;
}

/// Puts the gradients back in the form that `zero_grad` gives them, which a module's own `zero_grad` undoes.
void AdamW::gather_gradients() {
  for (const auto& group : groups_) {
    for (std::size_t i = 0; i < group.parameters.size(); ++i) {
      auto& gradient = group.parameters[i].mutable_grad();
      if (group.sparse && !gradient.defined()) {
        gradient = no_rows_of(group.parameters[i]).coalesce();
      } else if (group.sparse) {
        gradient = gradient.is_sparse() ? gradient.coalesce() : gradient.to_sparse(1);
      } else if (const auto& own = group.gradients[i]; !gradient.is_same(own)) {
        gradient = gradient.defined() ? own.copy_(gradient.to_dense()) : own.zero_();
      }
    }
  }
}

double AdamW::gradient_norm() {
  gather_gradients();
  double sum = 0;
  for (const auto& table : tables()) sum += table.grad().values().square().sum().item<double>();
  return std::sqrt(gradient_.dot(gradient_).item<double>() + sum);
}

void AdamW::step(double rate_factor, double gradient_scale) {
  const at::NoGradGuard no_grad;
  gather_gradients();
  if (gradient_scale != 1) gradient_.mul_(gradient_scale);
  const auto step = at::full({}, steps_.add_(1).item(), gradient_.options().dtype(at::kFloat));
  for (const auto& group : groups_) {
    if (group.sparse) {
      step_rows(group, group.learning_rate * rate_factor, gradient_scale);
      continue;
    }
    at::_fused_adamw_(group.parameters, group.gradients, group.means, group.variances, {},
                      std::vector(group.parameters.size(), step), group.learning_rate * rate_factor, options_.beta1,
                      options_.beta2, group.weight_decay, options_.epsilon, /*amsgrad=*/false, /*maximize=*/false);
  }
}

void AdamW::step_rows(const Group& group, double rate, double gradient_scale) const {
  const auto step = steps_.item<double>();
  const double size = rate * std::sqrt(1 - std::pow(options_.beta2, step)) / (1 - std::pow(options_.beta1, step));
  for (std::size_t i = 0; i < group.parameters.size(); ++i) {
    const auto& table = group.parameters[i];
    const auto rows = table.grad().indices()[0];
    const auto gradient = table.grad().values() * gradient_scale;
    const auto mean = group.means[i].index_select(0, rows).lerp_(gradient, 1 - options_.beta1);
    const auto variance = group.variances[i].index_select(0, rows).lerp_(gradient.square(), 1 - options_.beta2);
    group.means[i].index_copy_(0, rows, mean);
    group.variances[i].index_copy_(0, rows, variance);
    table.index_copy_(0, rows,
                      table.index_select(0, rows).addcdiv_(mean, variance.sqrt().add_(options_.epsilon), -size));
  }
}

std::map<std::string, at::Tensor> AdamW::named_state() const {
  std::map<std::string, at::Tensor> state;
  std::size_t index = 0;
  for (const auto& group : groups_) {
    state[group.sparse ? "sparse_adam.steps" : "adamw.steps"] = steps_;
    for (std::size_t i = 0; i < group.parameters.size(); ++i, ++index) {
      const auto name = i < group.names.size() ? group.names[i] : concat(index);
      if (!state.emplace("weight." + name, group.parameters[i].detach()).second)
        fail(ErrorKind::usage, "Two of the optimiser's parameters are named ", in_quotes(name), ".");
      state["mean." + name] = group.means[i];
      state["variance." + name] = group.variances[i];
    }
  }
  return state;
}

TensorMap AdamW::state() const {
  TensorMap state;
  for (const auto& [name, tensor] : named_state()) state[name] = LazyTensor(tensor);
  return state;
}

void AdamW::restore(const TensorMap& state) {
  const auto own = named_state();
  for (const auto& [name, tensor] : own) {
    const auto found = state.find(name);
    if (found != state.end() && found->second.shape() == tensor.sizes().vec()) continue;
    fail(ErrorKind::mismatch, "The optimiser's saved state has no ", in_quotes(name), " of shape ", tensor.sizes(),
         ".");
  }
  for (const auto& [name, tensor] : own) tensor.copy_(state.at(name).map());
}

}  // namespace tokengraft
