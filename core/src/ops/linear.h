#pragma once

#include <vector>

#include "tokengraft/core/ops.h"

namespace tokengraft {

/// Frozen matrices [out, in], taken as one stacked matrix W, each with a bias that may be undefined.
struct LinearWeights {
  std::vector<at::Tensor> matrices;
  std::vector<at::Tensor> biases;
};

/// The gate of the tuned `linear`, whose backward keeps nothing.
inline bool suits_cpu_linear(Ops ops, const at::Tensor& x) { return ops == Ops::tuned && x.is_cpu(); }

/// x W^T + b: [T, in] to [T, out], in a new tensor of x's dtype. Differentiable in x.
at::Tensor linear(const at::Tensor& x, const LinearWeights& weights, Ops ops);

}  // namespace tokengraft
