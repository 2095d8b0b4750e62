#include "tokengraft/core/detail/with_backward.h"

#include <algorithm>

#include <torch/csrc/autograd/custom_function.h>

#include "tokengraft/core/error.h"

namespace tokengraft::detail {
namespace {

using torch::autograd::AutogradContext;

struct Recipe : torch::CustomClassHolder {
  Backward backward;
  Remake remake;
  /// For each saved tensor, the step that can remake it, or null. They are steps of inputs, which the graph keeps
  /// alive.
  std::vector<const AutogradContext*> makers;
};

struct Step {
  at::Tensor output;
  Tensors saved;
  c10::intrusive_ptr<Recipe> recipe;
};

const Recipe& recipe_of(const AutogradContext& context) {
  return static_cast<const Recipe&>(*context.saved_data.at("recipe").toCapsule());
}

Tensors saved_by(const AutogradContext& context) {
  auto saved = context.get_saved_variables();
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (const auto* maker = recipe_of(context).makers[i]) {
      saved[i] = recipe_of(*maker).remake(saved_by(*maker)).requires_grad_();
    }
  }
  return saved;
}

struct HandWritten : torch::autograd::Function<HandWritten> {
  static at::Tensor forward(AutogradContext* context, at::TensorList /*inputs*/, Step* step) {
    context->save_for_backward(std::move(step->saved));
    context->saved_data["recipe"] = at::IValue::make_capsule(std::move(step->recipe));
    return std::move(step->output);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    if (at::GradMode::is_enabled()) {
      fail(ErrorKind::unsupported, "The model has no second derivatives. Call backward without create_graph.");
    }
    auto results = recipe_of(*context).backward(gradients[0], saved_by(*context));
    results.emplace_back();  // For `step`.
    return results;
  }
};

const AutogradContext* maker_of(const at::Tensor& tensor, const Tensors& inputs) {
  const auto is_it = [&](const at::Tensor& input) { return input.is_same(tensor); };
  if (!tensor.defined() || std::ranges::none_of(inputs, is_it) || tensor._version() != 0) return nullptr;
  const auto* node = dynamic_cast<const torch::autograd::CppNode<HandWritten>*>(tensor.grad_fn().get());
  return node != nullptr && recipe_of(node->ctx_).remake ? &node->ctx_ : nullptr;
}

}  // namespace

at::Tensor with_backward(at::Tensor output, const Tensors& inputs, Tensors saved, Backward backward, Remake remake) {
  if (!at::GradMode::is_enabled() || std::ranges::none_of(inputs, &at::Tensor::requires_grad)) return output;
  Step step{std::move(output), std::move(saved), c10::make_intrusive<Recipe>()};
  step.recipe->backward = std::move(backward);
  step.recipe->remake = std::move(remake);
  for (auto& tensor : step.saved) {
    if (step.recipe->makers.emplace_back(maker_of(tensor, inputs)) != nullptr) tensor.reset();
  }
  return HandWritten::apply(at::TensorList(inputs), &step);
}

}  // namespace tokengraft::detail
