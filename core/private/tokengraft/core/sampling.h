#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "tokengraft/core/generation.h"

namespace tokengraft {

[[noreturn]] void fail_logits();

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
