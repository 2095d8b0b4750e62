#pragma once

#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

struct Norm {
  bool centred = false;
  double epsilon = 0;
  at::Tensor weight;  ///< Frozen and at least f32, or undefined.
  at::Tensor bias;
  Ops ops = Ops::tuned;

  /// Over the last axis of [T, d] or [T, heads, head_dim].
  [[nodiscard]] LinearInput operator()(const at::Tensor& x) const;
};

}  // namespace tokengraft
