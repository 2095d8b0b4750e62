#include "adapters/head_loss.h"

#include <algorithm>
#include <set>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include "tokengraft/core/detail/with_backward.h"

#include "adapters/dropout.h"

namespace tokengraft {
namespace {

using detail::Tensors;

/// A chunk has about this many logits, and enough positions to be worth a pass over the head's weights.
constexpr std::int64_t kChunkLogits = std::int64_t{1} << 23;
constexpr std::int64_t kLeastChunk = 128;

/// The tensors that `output` has a gradient for. Whatever adapts the head is found in this way.
Tensors leaves_of(const at::Tensor& output) {
  Tensors leaves;
  std::vector<torch::autograd::Node*> pending{output.grad_fn().get()};
  std::set<torch::autograd::Node*> seen{nullptr};
  while (!pending.empty()) {
    auto* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node)) leaves.push_back(leaf->variable);
    for (const auto& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return leaves;
}

/// Sums of gradients over the chunks.
class Totals {
 public:
  void add(const at::Tensor& input, const at::Tensor& gradient) {
    const auto found = std::ranges::find_if(inputs, [&](const at::Tensor& known) { return known.is_same(input); });
    if (found == inputs.end()) {
      inputs.push_back(input);
      gradients.push_back(gradient);
    } else {
      gradients[found - inputs.begin()].add_(gradient);
    }
  }

  Tensors inputs;
  Tensors gradients;
};

}  // namespace

at::Tensor head_loss(const Decoder& model, const at::Tensor& hidden, const at::Tensor& labels,
                     std::optional<std::uint64_t> dropout_seed) {
  const auto dtype = at::promote_types(hidden.scalar_type(), at::kFloat);
  const auto chunks = at::divup(hidden.size(0), std::max(kChunkLogits / model.config().vocab_size, kLeastChunk));
  const auto states = hidden.detach().tensor_split(chunks);
  const auto targets = labels.unsqueeze(1).tensor_split(chunks);

  auto nats = at::zeros({}, hidden.options().dtype(dtype));
  Totals totals;
  Tensors state_gradients;
  for (std::int64_t i = 0; i < chunks; ++i) {
    const DropoutScope scope(dropout_seed ? std::optional(*dropout_seed ^ (i << 48)) : std::nullopt);
    const auto state = states[i].detach().requires_grad_(hidden.requires_grad());
    const auto logits = model.logits(state);
    auto scores = logits.detach().to(dtype);
    at::_log_softmax_out(scores, scores, 1, /*half_to_float=*/false);
    nats -= scores.gather(1, targets[i]).sum();
    if (!logits.requires_grad()) continue;

    scores.exp_().scatter_(1, targets[i], -1, "add");
    const auto leaves = leaves_of(logits);
    const auto gradients = torch::autograd::grad({logits}, leaves, {scores.to(logits.dtype())});
    for (std::size_t k = 0; k < leaves.size(); ++k) {
      leaves[k].is_same(state) ? state_gradients.push_back(gradients[k]) : totals.add(leaves[k], gradients[k]);
    }
  }
  if (!state_gradients.empty()) totals.add(hidden, at::cat(state_gradients));
  return detail::with_backward(nats, totals.inputs, totals.gradients, [](const at::Tensor& gradient, Tensors saved) {
    for (auto& each : saved) each = each * gradient;
    return saved;
  });
}

}  // namespace tokengraft
