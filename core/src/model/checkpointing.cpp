#include "model/checkpointing.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <torch/autograd.h>

namespace tokengraft {

at::Tensor checkpointed(const std::function<at::Tensor(const detail::Tensors&)>& step, const detail::Tensors& inputs) {
  const auto run = [step](const detail::Tensors& given, bool record) {
    const at::AutoGradMode mode(record);
    return step(given);
  };
  // Until a layer has something to train there is no graph, and so nothing for backward to do.
  const bool in_graph = std::ranges::any_of(inputs, &at::Tensor::requires_grad);
  auto result = run(inputs, /*record=*/!in_graph);
  if (!in_graph && !result.requires_grad()) return result;

  // The step may hold parameters even if its inputs depend on none.
  auto anchored = inputs;
  anchored.push_back(at::empty({0}, result.options()).requires_grad_());
  return detail::with_backward(result.detach(), anchored, inputs,
                               [run](const at::Tensor& gradient, const detail::Tensors& saved) {
                                 detail::Tensors leaves;
                                 for (const auto& input : saved)
                                   leaves.push_back(input.detach().requires_grad_(input.requires_grad()));
                                 const auto output = run(leaves, /*record=*/true);
                                 if (output.requires_grad()) torch::autograd::backward({output}, {gradient});
                                 for (auto& leaf : leaves) leaf = at::Tensor(leaf.grad());
                                 leaves.emplace_back();
                                 return leaves;
                               });
}

}  // namespace tokengraft
