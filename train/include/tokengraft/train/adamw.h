#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/io/lazy_tensor.h"

namespace tokengraft {

struct ParameterGroup {
  std::vector<at::Tensor> parameters;  ///< Contiguous. All groups share one dtype and one device.
  double learning_rate = 1e-3;
  double weight_decay = 0;
  std::vector<std::string> names;  ///< For the state: one for each parameter, or none to number them.
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// PyTorch's AdamW, with all gradients in one vector, and a state that goes into safetensors.
class AdamW {
 public:
  explicit AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options = {});

  /// Zeroes `gradient()`, and makes each parameter's gradient a view of it.
  void zero_grad();

  /// So that one call scales, measures or sends them all.
  [[nodiscard]] const at::Tensor& gradient() const { return gradient_; }

  /// One update, at each group's rate times `rate_factor`.
  void step(double rate_factor = 1);

  /// "weight.NAME", "mean.NAME" and "variance.NAME" for each parameter, and the number of steps. It shares their
  /// memory: write it before the next step.
  [[nodiscard]] TensorMap state() const;

  /// A state of other shapes is an error, which changes nothing.
  void restore(const TensorMap& state);

 private:
  [[nodiscard]] std::map<std::string, at::Tensor> named_state() const;

  std::vector<ParameterGroup> groups_;
  AdamWOptions options_;
  at::Tensor gradient_;
  at::Tensor mean_;
  at::Tensor variance_;
  at::Tensor steps_;
};

}  // namespace tokengraft
