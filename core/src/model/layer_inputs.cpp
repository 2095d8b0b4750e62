#include "model/layer_inputs.h"

#include <cmath>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"

#include "ops/activation.h"

namespace tokengraft {
namespace {

std::int64_t width_of_all(const DecoderConfig& config) { return config.layer_count() * config.layer_input_size; }

}  // namespace

LayerInputs::LayerInputs(const ModuleReader& reader)
    : table(reader.table(kPerLayerTable, reader.config.vocab_size, width_of_all(reader.config)), reader.dtype),
      projection(reader.linear({{"per_layer_model_projection", width_of_all(reader.config)}}, reader.config.hidden_size,
                               /*bias=*/false)),
      norm_(reader.norm("per_layer_projection_norm", reader.config.layer_input_size)) {}

std::vector<at::Tensor> LayerInputs::forward(const at::Tensor& embedded, const PassPlan& plan) const {
  const auto size = norm_->weight.size(0);
  const auto rows =
      run_hooked(table, detail::upload(plan.tokens.ids, embedded.device()), plan.hooks()).unflatten(1, {-1, size});
  const auto projected = (plan.run(*projection, embedded) / std::sqrt(embedded.size(1))).unflatten(1, {-1, size});
  return ((plan.run(*norm_, projected).values + rows * std::sqrt(size)) * std::sqrt(0.5)).unbind(1);
}

LayerInputStep::LayerInputStep(const ModuleReader& reader, Activation activation)
    : gate(reader.linear({{"per_layer_input_gate", reader.config.layer_input_size}}, reader.config.hidden_size,
                         /*bias=*/false)),
      output(reader.linear({{"per_layer_projection", reader.config.hidden_size}}, reader.config.layer_input_size,
                           /*bias=*/false)),
      norm_(reader.norm("post_per_layer_input_norm", reader.config.hidden_size)),
      activation_(activation) {}

at::Tensor LayerInputStep::forward(const at::Tensor& hidden, const at::Tensor& layer_input,
                                   const PassPlan& plan) const {
  return plan.run(*norm_, plan.run(*output, activate(plan.run(*gate, hidden), activation_) * layer_input)).values;
}

}  // namespace tokengraft
