#include "run/activation_bytes.h"

#include <algorithm>

#include "tokengraft/core/error.h"

#include "data/example_store.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

/// What the backward pass keeps of a token in one layer: the residual stream, and its linear layers' outputs.
std::int64_t kept_values(const Decoder& model, std::int64_t layer) {
  auto values = 2 * model.config().hidden_size;
  for (const auto* linear : model.linears(layer)) values += linear->outputs();
  if (const auto* experts = std::get_if<ExpertsConfig>(&model.config().layers[layer].feed_forward))
    values += experts->chosen * (2 * experts->intermediate_size + model.config().hidden_size);
  return values;
}

/// Attention keeps a token's scores, in f32, only where its sinks or its relative bias train.
std::int64_t kept_score_bytes(const TrainingRun& run, std::int64_t layer) {
  const auto& config = run.model->config();
  const auto* attention = config.layers[layer].if_attention();
  const auto sinks = concat(config.names.layers, '.', layer, ".self_attn.sinks");
  const auto needs_scores = [&](const TrainedWeight& each) {
    return each.name.ends_with(sinks) || each.name == config.names.prefix + config.names.relative_bias + ".weight";
  };
  if (attention == nullptr || !run.adapter || std::ranges::none_of(run.adapter->weights(), needs_scores)) return 0;
  const auto& lengths = run.data.store().lengths;
  auto keys = lengths.empty() ? reading_of(run.options).seq_len_for(config.context) : lengths.rbegin()->first;
  if (attention->causal) keys /= 2;
  if (attention->window > 0) keys = std::min(keys, 2 * attention->window);  // Queries go in blocks, which see more.
  return attention->heads * keys * std::int64_t{sizeof(float)};
}

}  // namespace

std::int64_t activation_bytes(const TrainingRun& run) {
  const auto& model = *run.model;
  const auto& config = model.config();
  const auto size = static_cast<std::int64_t>(at::elementSize(model.dtype()));
  std::int64_t all_layers = 0;
  std::int64_t widest = 0;
  for (std::int64_t layer = 0; layer < config.layer_count(); ++layer) {
    const auto bytes = kept_values(model, layer) * size + kept_score_bytes(run, layer);
    all_layers += bytes;
    widest = std::max(widest, bytes);
  }
  if (!run.options.trainer.checkpoint_activations) return all_layers + widest;
  return config.layer_count() * config.hidden_size * size + 2 * widest;
}

}  // namespace tokengraft
