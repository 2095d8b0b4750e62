#include "tokengraft/train/sparse_adam.h"

#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "loop/named_state.h"

namespace tokengraft {

SparseAdam::SparseAdam(std::vector<at::Tensor> tables, double learning_rate, const AdamWOptions& options,
                       std::vector<std::string> names)
    : tables_(std::move(tables)),
      names_(std::move(names)),
      learning_rate_(learning_rate),
      options_(options),
      steps_(at::zeros({}, at::kLong)) {
  for (const auto& table : tables_) {
    if (table.dim() != 2) fail(ErrorKind::usage, "SparseAdam trains matrices, not a tensor of ", table.sizes(), ".");
    means_.push_back(at::zeros_like(table));
    variances_.push_back(at::zeros_like(table));
  }
}

void SparseAdam::zero_grad() {
  for (const auto& table : tables_) table.mutable_grad().reset();
}

void SparseAdam::coalesce() {
  for (const auto& table : tables_) {
    auto& gradient = table.mutable_grad();
    if (!gradient.defined()) {
      gradient = at::_sparse_coo_tensor_unsafe(at::empty({1, 0}, table.options().dtype(at::kLong)),
                                               table.new_empty({0, table.size(1)}), table.sizes());
    }
    if (!gradient.is_sparse()) fail(ErrorKind::usage, "SparseAdam needs sparse gradients: see EngramOptions.");
    gradient = gradient.coalesce();
  }
}

double SparseAdam::squared_gradient_norm() {
  coalesce();
  double sum = 0;
  for (const auto& table : tables_) sum += table.grad().values().square().sum().item<double>();
  return sum;
}

void SparseAdam::step(double rate_factor, double gradient_scale) {
  const at::NoGradGuard no_grad;
  coalesce();
  const auto step = steps_.add_(1).item<double>();
  const double rate = learning_rate_ * rate_factor * std::sqrt(1 - std::pow(options_.beta2, step)) /
                      (1 - std::pow(options_.beta1, step));
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const auto rows = tables_[i].grad().indices()[0];
    const auto gradient = tables_[i].grad().values() * gradient_scale;
    const auto mean = means_[i].index_select(0, rows).lerp_(gradient, 1 - options_.beta1);
    const auto variance = variances_[i].index_select(0, rows).lerp_(gradient.square(), 1 - options_.beta2);
    means_[i].index_copy_(0, rows, mean);
    variances_[i].index_copy_(0, rows, variance);
    tables_[i].index_copy_(
        0, rows, tables_[i].index_select(0, rows).addcdiv_(mean, variance.sqrt().add_(options_.epsilon), -rate));
  }
}

std::map<std::string, at::Tensor> SparseAdam::named_state() const {
  std::map<std::string, at::Tensor> state;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    add_state(state, i < names_.size() ? names_[i] : concat("table.", i), {tables_[i], means_[i], variances_[i]});
    state["sparse_adam.steps"] = steps_;
  }
  return state;
}

TensorMap SparseAdam::state() const { return stored_state(named_state()); }
void SparseAdam::restore(const TensorMap& state) { restore_state(named_state(), state); }

}  // namespace tokengraft
