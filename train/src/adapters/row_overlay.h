#pragma once

#include <cstdint>
#include <vector>

#include <torch/nn/module.h>

#include "tokengraft/train/adapter.h"

namespace tokengraft {

/// Trainable rows laid over a frozen table, which is never copied or written.
class RowOverlay : public torch::nn::Module {
 public:
  /// The rows start as stored. Throws if an id is repeated or not in the table.
  RowOverlay(Projection base, std::vector<std::int64_t> ids, at::ScalarType dtype);

  [[nodiscard]] const TrainedRows& rows() const { return rows_; }
  [[nodiscard]] bool whole() const { return whole_; }

  /// `stored` [..., d], the frozen rows of `ids` [...], with the trained ones in their places.
  [[nodiscard]] at::Tensor embed(const at::Tensor& ids, const at::Tensor& stored) const;

  /// Turns `logits` [n, V], which `head` gave for `hidden` [n, d], into those of the trained rows, in place.
  [[nodiscard]] at::Tensor correct_logits(const at::Tensor& logits, const at::Tensor& hidden, const Weight& head) const;

 private:
  TrainedRows rows_;
  bool whole_;
  at::Tensor ids_;
  at::Tensor slots_;  ///< [V]: each id's place among the trained rows, or -1.
};

}  // namespace tokengraft
