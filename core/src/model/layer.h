#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/layer_inputs.h"
#include "model/sublayer.h"

namespace tokengraft {

class DecoderLayer {
 public:
  DecoderLayer(const ModuleReader& reader, std::int64_t index);

  /// `own_input` is undefined unless the model has per-layer embeddings.
  [[nodiscard]] at::Tensor forward(at::Tensor hidden, const at::Tensor& own_input, LayerRun& run) const;
  [[nodiscard]] std::vector<const FrozenLinear*> linears() const;
  [[nodiscard]] std::vector<const FrozenExperts*> experts() const { return feed_forward_.sublayer->experts(); }
  [[nodiscard]] const FrozenLinear* router() const { return feed_forward_.sublayer->router(); }

 private:
  /// A sublayer between its norms.
  struct Branch {
    std::shared_ptr<const FrozenNorm> input_norm;
    std::unique_ptr<Sublayer> sublayer;
    std::shared_ptr<const FrozenNorm> output_norm;
    std::shared_ptr<const FrozenNorm> sum_norm;

    /// `stream`, plus `scale` times what it makes of `input`.
    [[nodiscard]] at::Tensor add_to(const at::Tensor& stream, double scale, const at::Tensor& input,
                                    LayerRun& run) const;
  };

  [[nodiscard]] at::Tensor with_additions(at::Tensor hidden, const LayerRun& run) const;

  std::int64_t index_;
  double residual_scale_;
  bool parallel_;
  Branch mixer_;
  Branch feed_forward_;
  std::optional<LayerInputStep> input_step_;
  at::Tensor scale_;
};

}  // namespace tokengraft
