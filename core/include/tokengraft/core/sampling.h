#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "tokengraft/core/ops.h"

namespace tokengraft {

/// Applied in this order, as transformers does.
struct SamplingOptions {
  double temperature = 0.8;  ///< Below 0.01, the likeliest id is taken.
  std::int64_t top_k = 0;    ///< Keeps this many of the likeliest ids; 0 keeps all.
  double top_p = 1;          ///< Keeps the fewest likeliest ids whose probabilities add up to this.
  std::uint64_t seed = 0;
  std::vector<std::int64_t> barred_ids;  ///< Never drawn.
};

/// Draws ids. The same seed and logits give the same ids.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options);

  /// `logits` is [V]. Minus infinity bars an id; NaN is an error.
  std::int64_t draw(const at::Tensor& logits);

  /// The same for each row of `logits` [n, V], by samplers that differ only in their seeds. It computes where the
  /// logits lie, and reads back the ids alone.
  static std::vector<std::int64_t> draw_each(std::span<Sampler* const> samplers, const at::Tensor& logits,
                                             Ops ops = Ops::tuned);

 private:
  /// From 0 to below 1.
  double uniform();

  SamplingOptions options_;
  std::mt19937_64 generator_;
};

}  // namespace tokengraft
