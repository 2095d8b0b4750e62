#include "tokengraft/core/frozen_layers.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "tokengraft/core/error.h"

#include "decoder/products.h"

namespace tokengraft {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

std::vector<at::Tensor> weights_of(const std::vector<Projection>& projections) {
  std::vector<at::Tensor> weights;
  weights.reserve(projections.size());
  for (const auto& projection : projections) weights.push_back(projection.weight);
  return weights;
}

/// Autograd's own product would keep a widened copy of every weight until the backward pass.
struct FrozenProduct : torch::autograd::Function<FrozenProduct> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const FrozenLinear* linear) {
    context->saved_data["weights"] = weights_of(linear->projections());
    return linear->product(input);
  }
  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {times_weights(gradients[0], context->saved_data["weights"].toTensorVector()), {}};
  }
};

}  // namespace

FrozenLinear::FrozenLinear(std::vector<Projection> projections) : projections_(std::move(projections)) {
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < projections_.size(); ++i) {
    auto& projection = projections_[i];
    projection.offset = offset;
    offset += projection.weight.size(0);
    register_parameter(concat("weight", i), projection.weight, /*requires_grad=*/false);
    if (projection.bias.defined()) register_parameter(concat("bias", i), projection.bias, /*requires_grad=*/false);
  }
}

at::Tensor FrozenLinear::product(const at::Tensor& input) const {
  const auto columns = projections_.front().weight.size(1);
  if (input.dim() != 2 || input.size(1) != columns) {
    fail(ErrorKind::mismatch, projections_.front().module, " takes [T, ", columns, "], not ", input.sizes(), ".");
  }
  if (at::GradMode::is_enabled()) {
    const auto thawed = [](const Projection& projection) {
      return projection.weight.requires_grad() || (projection.bias.defined() && projection.bias.requires_grad());
    };
    if (std::ranges::any_of(projections_, thawed)) {
      std::vector<at::Tensor> outputs;
      for (const auto& projection : projections_) {
        const auto output = input.mm(projection.weight.to(input.dtype()).t());
        outputs.push_back(projection.bias.defined() ? output + projection.bias.to(input.dtype()) : output);
      }
      return at::cat(outputs, 1);
    }
    if (input.requires_grad()) return FrozenProduct::apply(input, this);
  }
  auto output = times_transposed_weights(input, weights_of(projections_));
  for (const auto& projection : projections_) {
    if (projection.bias.defined()) output.narrow(1, projection.offset, projection.bias.size(0)).add_(projection.bias);
  }
  return output;
}

at::Tensor FrozenLinear::input_gradient(const at::Tensor& gradient) const {
  const auto rows = projections_.back().offset + projections_.back().weight.size(0);
  if (gradient.dim() != 2 || gradient.size(1) != rows) {
    fail(ErrorKind::mismatch, projections_.front().module, " gives [T, ", rows, "], not ", gradient.sizes(), ".");
  }
  const at::NoGradGuard no_grad;
  return times_weights(gradient, weights_of(projections_));
}

FrozenTable::FrozenTable(Projection table, at::ScalarType dtype) : table_(std::move(table)), dtype_(dtype) {
  register_parameter("weight", table_.weight, /*requires_grad=*/false);
}

at::Tensor FrozenTable::rows(const at::Tensor& ids) const { return at::embedding(table_.weight, ids).to(dtype_); }

}  // namespace tokengraft
