#pragma once

#include <memory>
#include <vector>

#include "model/module_reader.h"
#include "model/pass_plan.h"

// Gemma 4's per-layer embeddings: see `DecoderConfig::layer_input_size`.
namespace tokengraft {

/// Makes every layer's input, from the second table and from a projection of the first one's rows.
class LayerInputs {
 public:
  explicit LayerInputs(const ModuleReader& reader);

  /// [T, layer_input_size] for each layer, from the residual stream before the first.
  [[nodiscard]] std::vector<at::Tensor> forward(const at::Tensor& embedded, const PassPlan& plan) const;

  const FrozenTable table;
  const std::shared_ptr<const FrozenLinear> projection;

 private:
  std::shared_ptr<const FrozenNorm> norm_;
};

/// The last step of a layer, which its input gates.
class LayerInputStep {
 public:
  LayerInputStep(const ModuleReader& reader, Activation activation);

  /// What to add to the residual stream.
  [[nodiscard]] at::Tensor forward(const at::Tensor& hidden, const at::Tensor& layer_input, const PassPlan& plan) const;

  const std::shared_ptr<const FrozenLinear> gate;
  const std::shared_ptr<const FrozenLinear> output;

 private:
  std::shared_ptr<const FrozenNorm> norm_;
  Activation activation_;
};

}  // namespace tokengraft
