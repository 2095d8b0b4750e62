#include "tokengraft/train/loss.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"

#include "adapters/dropout.h"
#include "adapters/head_loss.h"

namespace tokengraft {
namespace {

using detail::Tensors;

void require_labels(const Batch& batch, const Decoder& model) {
  const auto vocab_size = model.config().vocab_size;
  const auto& labels = batch.labels;
  if (!labels.defined() || !batch.tokens.ids.defined() || labels.dim() != 1 || labels.scalar_type() != at::kLong ||
      !labels.is_cpu() || labels.numel() != batch.tokens.ids.numel()) {
    fail(ErrorKind::usage, "A batch's labels must be an I64 vector on the CPU, with one entry for each token.");
  }
  const auto entries = labels.accessor<std::int64_t, 1>();
  for (std::int64_t i = 0; i < entries.size(0); ++i) {
    if (entries[i] == kNoLabel) continue;
    if (model.llopa && i < std::ssize(batch.parts) && !is_in_turn(batch.parts[i]))
      fail(ErrorKind::usage,
           "With LLoPA only an assistant's turn is predicted, but a token of the prompt has a label.");
    if (entries[i] >= 0 && entries[i] < vocab_size) continue;
    fail(ErrorKind::usage, "Label ", entries[i], " is out of range: the model has ids from 0 to ", vocab_size - 1,
         ", and ", kNoLabel, " means no label.");
  }
}

/// Runs the layers without a graph, and again with one when their gradient arrives.
at::Tensor checkpointed(const std::shared_ptr<const Decoder>& model, const at::Tensor& hidden,
                        const PackedTokens& tokens, LayerRange range, std::uint64_t dropout_seed) {
  const auto run = [=](const at::Tensor& input, bool record) {
    const at::AutoGradMode mode(record);
    const DropoutScope scope(dropout_seed);
    return model->run_layers(input, tokens, range);
  };
  // Until a layer has something to train there is no graph, and so nothing for backward to do.
  auto result = run(hidden, /*record=*/!hidden.requires_grad());
  if (!hidden.requires_grad() && !result.requires_grad()) return result;
  // The layers may hold parameters even if `hidden` depends on none.
  const auto anchor = at::empty({0}, hidden.options()).requires_grad_();
  return detail::with_backward(result.detach(), {hidden, anchor}, {hidden},
                               [run](const at::Tensor& gradient, const Tensors& saved) {
                                 const auto input = saved[0].detach().requires_grad_(saved[0].requires_grad());
                                 const auto output = run(input, /*record=*/true);
                                 if (output.requires_grad()) torch::autograd::backward({output}, {gradient});
                                 return Tensors{input.grad(), {}};
                               });
}

at::Tensor residual_stream(const std::shared_ptr<const Decoder>& model, const Batch& batch, bool checkpoint,
                           std::optional<std::uint64_t> dropout_seed) {
  if (!checkpoint || !dropout_seed) {
    const DropoutScope scope(dropout_seed);
    return run_all_layers(*model, batch.tokens, batch.parts);
  }
  const auto layer_by_layer = [&](at::Tensor hidden, const PackedTokens& tokens, LayerRange all) {
    for (LayerRange range{all.begin, all.begin + 1}; range.end <= all.end; ++range.end) {
      if (!model->can_start_at(range.end)) continue;
      hidden = checkpointed(model, hidden, tokens, range, *dropout_seed);
      range.begin = range.end;
    }
    return hidden;
  };
  return run_all_layers(*model, batch.tokens, batch.parts, layer_by_layer);
}

/// None for a pass without gradients.
std::optional<std::uint64_t> seed_of_pass(const LossOptions& options) {
  if (!at::GradMode::is_enabled()) return std::nullopt;
  if (options.dropout_seed) return options.dropout_seed;
  return at::randint(std::numeric_limits<std::int64_t>::max(), {}, at::kLong).item<std::int64_t>();
}

}  // namespace

Batch Batch::of(PackedTokens tokens) {
  const auto labels = tokens.ids.roll(-1);
  std::int64_t end = 0;
  for (const auto length : tokens.lengths) {
    end += length;
    labels.slice(0, end - 1, end).fill_(kNoLabel);
  }
  return {std::move(tokens), labels};
}

std::int64_t Batch::label_count() const { return labels.ne(kNoLabel).sum().item<std::int64_t>(); }

at::Tensor loss(const std::shared_ptr<const Decoder>& model, const Batch& batch, const LossOptions& options) {
  require_labels(batch, *model);
  const auto seed = seed_of_pass(options);
  const auto places = batch.labels.ne(kNoLabel).nonzero().squeeze(1);
  const auto hidden =
      residual_stream(model, batch, options.checkpoint_activations, seed).index_select(0, places.to(model->device()));
  if (places.numel() == 0) return hidden.sum(at::promote_types(hidden.scalar_type(), at::kFloat));
  const auto labels = batch.labels.index_select(0, places).to(model->device());
  const auto nats = head_loss(*model, model->final_norm(hidden), labels, seed);
  return options.reduction == Reduction::sum ? nats : nats / places.numel();
}

}  // namespace tokengraft
