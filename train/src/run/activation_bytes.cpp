#include "run/activation_bytes.h"

#include <algorithm>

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

}  // namespace

std::int64_t activation_bytes(const Decoder& model, bool checkpoints) {
  const auto& config = model.config();
  std::int64_t all_layers = 0;
  std::int64_t widest = 0;
  for (std::int64_t layer = 0; layer < config.layer_count(); ++layer) {
    all_layers += kept_values(model, layer);
    widest = std::max(widest, kept_values(model, layer));
  }
  const auto values = checkpoints ? config.layer_count() * config.hidden_size + 2 * widest : all_layers + widest;
  return values * static_cast<std::int64_t>(at::elementSize(model.dtype()));
}

}  // namespace tokengraft
