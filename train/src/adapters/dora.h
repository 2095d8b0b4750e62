#pragma once

#include <cstdint>
#include <mutex>

#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// DoRA's factor on each output of one matrix: its magnitude, over the length of its row of W + scale B A.
/// The lengths come from W A^T, so that sum is never formed and W may be quantised. As in PEFT, they take no gradient.
class DoraGains {
 public:
  /// For a table, whose outputs are its columns, or else a linear layer.
  DoraGains(const LoraFactors& factors, Ops ops);

  /// W alone, without its bias.
  [[nodiscard]] const FrozenLinear& matrix() const { return matrix_; }

  /// The lengths of W's own rows, from which the magnitudes start.
  [[nodiscard]] at::Tensor frozen_lengths() const;

  /// [out], in the dtype of `magnitude`.
  [[nodiscard]] at::Tensor of(const at::Tensor& magnitude, const at::Tensor& a, const at::Tensor& b) const;

 private:
  [[nodiscard]] at::Tensor lengths(const at::Tensor& a, const at::Tensor& b) const;

  FrozenLinear matrix_;
  bool is_table_;
  double scale_;
  at::Tensor squares_;  ///< Of the lengths of W's rows.

  /// Generating asks for the same lengths at every token. Not every write to a tensor counts as a new version, so the
  /// factors are known by their values.
  mutable struct {
    std::mutex mutex;
    at::Tensor a;
    at::Tensor b;
    std::int64_t kernel = 0;  ///< What chose that of the product, which decides its last bits.
    at::Tensor lengths;
  } last_;
};

}  // namespace tokengraft
