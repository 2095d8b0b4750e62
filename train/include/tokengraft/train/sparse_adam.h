#pragma once

#include <map>
#include <string>
#include <vector>

#include "tokengraft/train/adamw.h"

namespace tokengraft {

/// PyTorch's SparseAdam, for Engram tables: a step reads and writes only the rows that have a gradient, so its time
/// does not depend on a table's size. There is no weight decay.
class SparseAdam {
 public:
  /// Matrices with sparse gradients, each on any device. There may be none. `names` are as a ParameterGroup's.
  SparseAdam(std::vector<at::Tensor> tables, double learning_rate, const AdamWOptions& options = {},
             std::vector<std::string> names = {});

  [[nodiscard]] const std::vector<at::Tensor>& tables() const { return tables_; }

  void zero_grad();

  /// Leaves each table a gradient in which no row repeats, if only an empty one.
  void coalesce();

  /// Over all tables. Coalesces.
  [[nodiscard]] double squared_gradient_norm();

  /// One update, at the rate times `rate_factor`, by the gradients times `gradient_scale`.
  void step(double rate_factor = 1, double gradient_scale = 1);

  /// As AdamW's.
  [[nodiscard]] TensorMap state() const;
  void restore(const TensorMap& state);

 private:
  [[nodiscard]] std::map<std::string, at::Tensor> named_state() const;

  std::vector<at::Tensor> tables_;
  std::vector<std::string> names_;
  double learning_rate_;
  AdamWOptions options_;
  std::vector<at::Tensor> means_;
  std::vector<at::Tensor> variances_;
  at::Tensor steps_;
};

}  // namespace tokengraft
