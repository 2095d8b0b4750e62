#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/sublayer.h"

namespace tokengraft {

class DecoderLayer {
 public:
  DecoderLayer(const ModuleReader& reader, std::int64_t index);

  [[nodiscard]] at::Tensor forward(at::Tensor hidden, LayerRun& run) const;
  [[nodiscard]] std::vector<const FrozenLinear*> linears() const;

  Additions additions;

 private:
  /// A sublayer between its norms.
  struct Branch {
    std::optional<Norm> input_norm;
    std::unique_ptr<Sublayer> sublayer;
    std::optional<Norm> output_norm;

    [[nodiscard]] at::Tensor forward(const at::Tensor& hidden, LayerRun& run) const;
  };

  [[nodiscard]] at::Tensor with_additions(at::Tensor hidden, const LayerRun& run) const;

  std::int64_t index_;
  double residual_scale_;
  Branch mixer_;
  Branch feed_forward_;
};

}  // namespace tokengraft
