#include "objectives/head_reducer.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/autograd.h>

#include "tokengraft/core/detail/device_memory.h"
#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

using detail::Tensors;

/// Enough positions to be worth a pass over the head's weights, unless their logits would take half the room of those.
/// A GPU needs many more to be busy, and their logits may take a hundredth of its memory or so.
std::int64_t chunk_positions(const Decoder& model) {
  const auto logits = model.device().is_cuda()
                          ? std::min(detail::device_memory(model.device()) / 256, std::int64_t{1} << 29)
                          : std::int64_t{1} << 23;
  return std::max(logits / model.config().vocab_size,
                  std::clamp<std::int64_t>(model.config().hidden_size / 4, 128, 512));
}

/// What trains in the head of `pass`.
Tensors head_parameters(const Pass& pass, const at::Tensor& hidden) {
  const auto& hooks = *pass.options().adapter.hooks();
  const auto& head = pass.model()->head();
  if (!hooks || !hooks->linears.contains(&head) || !at::GradMode::is_enabled()) return {};
  auto parameters = hooks->linears.at(&head).parameters;
  if (parameters.empty() && pass.model()->logits(hidden.detach().narrow(0, 0, 1), pass.options()).requires_grad())
    fail(ErrorKind::usage, "The head's hook trains something, but lists no parameters, so a loss would miss it.");
  std::erase_if(parameters, [](const at::Tensor& parameter) { return !parameter.requires_grad(); });
  return parameters;
}

struct HeadSweep {
  std::shared_ptr<const Decoder> model;
  PassOptions options;
  ChunkLoss chunk_loss;
  Tensors parameters;
  bool hidden_needs_gradient = false;

  struct Result {
    at::Tensor losses;
    Tensors gradients;  ///< Of the hidden states, which may be undefined, and then of `parameters`.
  };

  /// With `differentiate`, gives the gradients of the losses' sum, weighted if `weights` [n] are defined.
  [[nodiscard]] Result run(const at::Tensor& hidden, bool differentiate, const at::Tensor& weights = {}) const {
    const at::AutoGradMode mode(differentiate);
    const auto count = at::divup(hidden.size(0), chunk_positions(*model));
    Result result{.gradients = Tensors(1 + parameters.size())};
    Tensors losses;
    Tensors state_gradients;
    std::int64_t first = 0;
    for (const auto& chunk : hidden.detach().tensor_split(count)) {
      auto pass = options;
      if (pass.dropout_seed) *pass.dropout_seed ^= losses.size() << 48;
      const auto state = chunk.detach().requires_grad_(differentiate && hidden_needs_gradient);
      const auto logits = model->logits(state, pass);
      auto scores = logits.detach();
      losses.push_back(chunk_loss(scores, first, differentiate));
      if (weights.defined()) scores.mul_(weights.narrow(0, first, chunk.size(0)).unsqueeze(1));
      first += chunk.size(0);
      if (!differentiate) continue;

      auto inputs = parameters;
      if (hidden_needs_gradient) inputs.push_back(state);
      const auto gradients = torch::autograd::grad({logits}, inputs, {scores.to(logits.dtype())});
      if (hidden_needs_gradient) state_gradients.push_back(gradients.back());
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        auto& total = result.gradients[1 + i];
        total = total.defined() ? total.add_(gradients[i]) : gradients[i];
      }
    }
    result.losses = at::cat(losses);
    if (!state_gradients.empty()) result.gradients[0] = at::cat(state_gradients);
    return result;
  }
};

Tensors scaled(const at::Tensor& factor, Tensors gradients) {
  for (auto& each : gradients) {
    if (each.defined()) each = each * factor;
  }
  return gradients;
}

}  // namespace

at::Tensor reduce_over_head(const Pass& pass, const ChunkLoss& chunk_loss, Reduction reduction) {
  const auto hidden = pass.labelled_hidden();
  const auto count = hidden.size(0);
  const auto spread = [&](const at::Tensor& losses) {
    return losses.new_zeros({pass.hidden().size(0)}).index_copy(0, pass.labelled_places(), losses);
  };
  if (count == 0) {
    const auto losses = hidden.sum(1, false, at::promote_types(hidden.scalar_type(), at::kFloat));
    return reduction == Reduction::per_token ? spread(losses) : losses.sum();
  }

  const HeadSweep sweep{pass.model(), pass.options(), chunk_loss, head_parameters(pass, hidden),
                        hidden.requires_grad()};
  auto inputs = sweep.parameters;
  inputs.insert(inputs.begin(), hidden);
  if (reduction == Reduction::per_token) {
    return spread(detail::with_backward(sweep.run(hidden, false).losses, inputs, {hidden},
                                        [sweep](const at::Tensor& weights, const Tensors& saved) {
                                          return sweep.run(saved[0], true, weights).gradients;
                                        }));
  }
  auto [losses, gradients] = sweep.run(hidden, std::ranges::any_of(inputs, &at::Tensor::requires_grad));
  const auto sum = detail::with_backward(losses.sum(), inputs, std::move(gradients), scaled);
  return reduction == Reduction::sum ? sum : sum / count;
}

}  // namespace tokengraft
