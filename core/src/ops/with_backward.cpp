#include "tokengraft/core/detail/with_backward.h"

#include <algorithm>

#include <torch/autograd.h>

#include "tokengraft/core/error.h"

namespace tokengraft::detail {
namespace {

using torch::autograd::AutogradContext;

struct HeldBackward : torch::CustomClassHolder {
  explicit HeldBackward(Backward function) : run(std::move(function)) {}
  Backward run;
};

struct Step {
  at::Tensor output;
  Tensors saved;
  Backward backward;
};

struct HandWritten : torch::autograd::Function<HandWritten> {
  static at::Tensor forward(AutogradContext* context, at::TensorList /*inputs*/, Step* step) {
    context->save_for_backward(std::move(step->saved));
    context->saved_data["backward"] =
        at::IValue::make_capsule(c10::make_intrusive<HeldBackward>(std::move(step->backward)));
    return std::move(step->output);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    if (at::GradMode::is_enabled()) {
      fail(ErrorKind::unsupported, "The model has no second derivatives. Call backward without create_graph.");
    }
    const auto held = context->saved_data.at("backward").toCapsule();
    auto results = static_cast<const HeldBackward&>(*held).run(gradients[0], context->get_saved_variables());
    results.emplace_back();  // For `step`.
    return results;
  }
};

}  // namespace

at::Tensor with_backward(at::Tensor output, const Tensors& inputs, Tensors saved, Backward backward) {
  if (!at::GradMode::is_enabled() || std::ranges::none_of(inputs, &at::Tensor::requires_grad)) return output;
  Step step{std::move(output), std::move(saved), std::move(backward)};
  return HandWritten::apply(at::TensorList(inputs), &step);
}

}  // namespace tokengraft::detail
