#include "model/checkpointing.h"

#include <ATen/ATen.h>
#include <torch/autograd.h>

#include "tokengraft/core/detail/with_backward.h"

namespace tokengraft {

at::Tensor checkpointed(const std::function<at::Tensor(const at::Tensor&)>& step, const at::Tensor& hidden) {
  const auto run = [step](const at::Tensor& input, bool record) {
    const at::AutoGradMode mode(record);
    return step(input);
  };
  // Until a layer has something to train there is no graph, and so nothing for backward to do.
  auto result = run(hidden, /*record=*/!hidden.requires_grad());
  if (!hidden.requires_grad() && !result.requires_grad()) return result;

  // The step may hold parameters even if `hidden` depends on none.
  const auto anchor = at::empty({0}, hidden.options()).requires_grad_();
  return detail::with_backward(result.detach(), {hidden, anchor}, {hidden},
                               [run](const at::Tensor& gradient, const detail::Tensors& saved) {
                                 const auto input = saved[0].detach().requires_grad_(saved[0].requires_grad());
                                 const auto output = run(input, /*record=*/true);
                                 if (output.requires_grad()) torch::autograd::backward({output}, {gradient});
                                 return detail::Tensors{input.grad(), {}};
                               });
}

}  // namespace tokengraft
