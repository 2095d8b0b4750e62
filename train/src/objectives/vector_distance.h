#pragma once

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// The sum over the rows of half the squared distance to the target, over the target's squared length. For unit vectors
/// that is 1 less the cosine.
inline at::Tensor summed_distance(const at::Tensor& vectors, const at::Tensor& targets) {
  return vectors.sub(targets).square().sum(1).div(targets.square().sum(1).clamp_min(1e-12)).sum().div(2);
}

/// Of unit vectors. By the distance, so that two zero vectors agree.
inline double mean_cosine(const at::Tensor& one, const at::Tensor& other) {
  return 1 - one.sub(other).square().sum(1).mean().item<double>() / 2;
}

}  // namespace tokengraft
