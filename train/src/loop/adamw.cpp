#include "tokengraft/train/adamw.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "loop/named_state.h"

namespace tokengraft {
namespace {

/// Views of `all`, from `offset` on, with the shapes of a group's parameters.
std::vector<at::Tensor> views_of(const at::Tensor& all, const ParameterGroup& group, std::int64_t offset) {
  std::vector<at::Tensor> views;
  for (const auto& parameter : group.parameters) {
    views.push_back(all.narrow(0, offset, parameter.numel()).view_as(parameter));
    offset += parameter.numel();
  }
  return views;
}

std::int64_t size_of(const ParameterGroup& group) {
  std::int64_t size = 0;
  for (const auto& parameter : group.parameters) size += parameter.numel();
  return size;
}

}  // namespace

AdamW::AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options)
    : groups_(std::move(groups)), options_(options) {
  std::erase_if(groups_, [](const ParameterGroup& group) { return group.parameters.empty(); });
  if (groups_.empty()) fail(ErrorKind::usage, "The optimiser has no parameters.");
  if (!(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1 && options.epsilon > 0))
    fail(ErrorKind::usage, "AdamW's betas must be from 0 to below 1, and its epsilon above 0.");
  const auto& first = groups_.front().parameters.front();
  std::int64_t size = 0;
  for (const auto& group : groups_) {
    size += size_of(group);
    for (const auto& parameter : group.parameters) {
      if (parameter.is_contiguous() && parameter.dtype() == first.dtype() && parameter.device() == first.device())
        continue;
      fail(ErrorKind::usage, "The optimiser's parameters must be contiguous, of one dtype and on one device.");
    }
  }
  gradient_ = at::zeros({size}, first.options());
  mean_ = at::zeros_like(gradient_);
  variance_ = at::zeros_like(gradient_);
  steps_ = at::zeros({}, at::kLong);
  zero_grad();
}

void AdamW::zero_grad() {
  gradient_.zero_();
  std::int64_t offset = 0;
  for (const auto& group : groups_) {
    const auto views = views_of(gradient_, group, offset);
    for (std::size_t i = 0; i < views.size(); ++i) group.parameters[i].mutable_grad() = views[i];
    offset += size_of(group);
  }
}

void AdamW::step(double rate_factor) {
  const at::NoGradGuard no_grad;
  const auto step = at::full({}, steps_.add_(1).item(), gradient_.options().dtype(at::kFloat));
  std::int64_t offset = 0;
  for (const auto& group : groups_) {
    at::_fused_adamw_(group.parameters, views_of(gradient_, group, offset), views_of(mean_, group, offset),
                      views_of(variance_, group, offset), {}, std::vector(group.parameters.size(), step),
                      group.learning_rate * rate_factor, options_.beta1, options_.beta2, group.weight_decay,
                      options_.epsilon, /*amsgrad=*/false, /*maximize=*/false);
    offset += size_of(group);
  }
}

std::map<std::string, at::Tensor> AdamW::named_state() const {
  std::map<std::string, at::Tensor> state = {{"adamw.steps", steps_}};
  std::size_t index = 0;
  std::int64_t offset = 0;
  for (const auto& group : groups_) {
    const auto means = views_of(mean_, group, offset);
    const auto variances = views_of(variance_, group, offset);
    for (std::size_t i = 0; i < means.size(); ++i, ++index)
      add_state(state, i < group.names.size() ? group.names[i] : concat(index),
                {group.parameters[i], means[i], variances[i]});
    offset += size_of(group);
  }
  return state;
}

TensorMap AdamW::state() const { return stored_state(named_state()); }
void AdamW::restore(const TensorMap& state) { restore_state(named_state(), state); }

}  // namespace tokengraft
