#include "tokengraft/core/frozen_layers.h"

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "ops/linear.h"

namespace tokengraft {

FrozenLinear::FrozenLinear(std::vector<Projection> projections, Ops ops, bool int8)
    : projections_(std::move(projections)), ops_(ops) {
  LinearWeights weights{.int8 = int8};
  std::int64_t offset = 0;
  for (auto& projection : projections_) {
    projection.offset = offset;
    offset += projection.weight.outputs();
    weights.matrices.push_back(projection.weight);
    weights.biases.push_back(projection.bias);
  }
  weights_ = std::make_shared<const LinearWeights>(weights.joined());
}

at::Tensor FrozenLinear::forward(const at::Tensor& input) const {
  const auto& first = projections_.front();
  if (input.dim() != 2 || input.size(1) != first.weight.inputs()) {
    fail(ErrorKind::mismatch, first.module, " takes [T, ", first.weight.inputs(), "], not ", input.sizes(), ".");
  }
  if (first.weight.stored().requires_grad())
    fail(ErrorKind::unsupported, first.module, " is frozen, and cannot train. Attach an adapter instead.");
  return linear(input, *weights_, ops_);
}

bool FrozenLinear::is_tuned_for(const at::Tensor& input) const { return suits_tuned_linear(ops_, input); }

at::Tensor FrozenLinear::input_gradient(const at::Tensor& gradient) const {
  const auto rows = outputs();
  const auto device = projections_.front().weight.device();
  if (gradient.dim() != 2 || gradient.size(1) != rows || gradient.device() != device) {
    fail(ErrorKind::mismatch, projections_.front().module, " takes a gradient [T, ", rows, "] on ", device, ", not ",
         gradient.sizes(), " on ", gradient.device(), ".");
  }
  const at::NoGradGuard no_grad;
  return linear_gradient(gradient, *weights_, ops_);
}

at::Tensor FrozenExperts::forward(const at::Tensor& input, at::IntArrayRef counts) const {
  std::vector<const FrozenLinear*> used;
  std::vector<std::int64_t> sizes;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    used.push_back(experts_.at(i).get());
    sizes.push_back(counts[i]);
  }
  auto parts = input.split_with_sizes(sizes);
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = used[i]->forward(parts[i]);
  return at::cat(parts);
}

at::Tensor FrozenTable::forward(const at::Tensor& ids) const { return table_.weight.rows(ids).to(dtype_); }

}  // namespace tokengraft
