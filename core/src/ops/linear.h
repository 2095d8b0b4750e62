#pragma once

#include <algorithm>
#include <vector>

#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

/// Frozen matrices [out, in], taken as one stacked matrix W, each with a bias that may be undefined.
struct LinearWeights {
  std::vector<Weight> matrices;
  std::vector<at::Tensor> biases;
  bool int8 = false;  ///< See FrozenLinear.

  [[nodiscard]] std::int64_t outputs() const;

  /// Whether any of them is.
  [[nodiscard]] bool is_quantized() const { return std::ranges::any_of(matrices, &Weight::is_quantized); }

  /// The same as one matrix, if they lie one after another in memory.
  [[nodiscard]] LinearWeights joined() const;
};

/// The gate of the tuned `linear`, whose backward keeps nothing.
inline bool suits_tuned_linear(Ops ops, const at::Tensor& x) {
  return ops == Ops::tuned && (x.is_cpu() || x.is_cuda());
}

/// x W^T + b: [T, in] to [T, out], in a new tensor of x's dtype. Differentiable in x.
at::Tensor linear(const at::Tensor& x, const LinearWeights& weights, Ops ops);

/// gradient W: [T, out] to [T, in].
at::Tensor linear_gradient(const at::Tensor& gradient, const LinearWeights& weights, Ops ops);

}  // namespace tokengraft
