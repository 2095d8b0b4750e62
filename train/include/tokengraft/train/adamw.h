#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

class Adapter;

inline constexpr double kDefaultLearningRate = 5e-4;
inline constexpr double kEngramRateFactor = 10;
inline constexpr double kModuleRateFactor = 0.1;

struct ParameterGroup {
  std::vector<at::Tensor> parameters;  ///< Unless `sparse`: contiguous, and of one dtype and device in all groups.
  double learning_rate = 1e-3;
  double weight_decay = 0;
  std::vector<std::string> names;  ///< For the state: one for each parameter, or none to number them.
  /// Matrices, each on any device, that step as in PyTorch's SparseAdam: only the rows that have a gradient are read
  /// and written, so the time does not depend on their size. They have no weight decay.
  bool sparse = false;
};

/// The learning rates of an adapter's parts.
struct AdapterRates {
  double learning_rate = kDefaultLearningRate;
  std::optional<double> row_learning_rate;   ///< For token rows, if it is to differ.
  std::optional<double> head_learning_rate;  ///< For an untied head's rows, if it is to differ from the table's.
  /// For Engram's projections; by default kEngramRateFactor times `learning_rate`. Its tables take five times that.
  std::optional<double> engram_learning_rate;
  double weight_decay = 0;
  /// For the matrices of whole modules; by default kModuleRateFactor times `learning_rate`, which norms and biases
  /// take.
  std::optional<double> module_learning_rate;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// PyTorch's AdamW, for any adapter, with a state that goes into safetensors.
class AdamW {
 public:
  explicit AdamW(std::vector<ParameterGroup> groups, const AdamWOptions& options = {});

  /// Each part has its rate, and Engram tables are a sparse group.
  explicit AdamW(const Adapter& adapter, const AdapterRates& rates = {}, const AdamWOptions& options = {});

  /// Zeroes `gradient()`, and makes each dense parameter's gradient a view of it. Each of `tables()` gets an empty
  /// sparse gradient, which an Engram module then keeps sparse.
  void zero_grad();

  /// All dense gradients, so that one call sends them all.
  [[nodiscard]] const at::Tensor& gradient() const { return gradient_; }

  /// The parameters of the sparse groups.
  [[nodiscard]] std::vector<at::Tensor> tables() const;

  /// Of all gradients together.
  [[nodiscard]] double gradient_norm();

  /// One update, at each group's rate times `rate_factor`, by the gradients times `gradient_scale`.
  void step(double rate_factor = 1, double gradient_scale = 1);

  /// "weight.NAME", "mean.NAME" and "variance.NAME" for each parameter, and the number of steps. It shares their
  /// memory: write it before the next step.
  [[nodiscard]] TensorMap state() const;

  /// A state of other shapes is an error, which changes nothing.
  void restore(const TensorMap& state);

 private:
  /// What is kept for each parameter of a group.
  struct Group : ParameterGroup {
    std::vector<at::Tensor> gradients;  ///< Views of `gradient_`; none if the group is sparse.
    std::vector<at::Tensor> means;
    std::vector<at::Tensor> variances;
  };

  void gather_gradients();
  void step_rows(const Group& group, double rate, double gradient_scale) const;
  [[nodiscard]] std::map<std::string, at::Tensor> named_state() const;

  std::vector<Group> groups_;
  AdamWOptions options_;
  at::Tensor gradient_;
  at::Tensor steps_;
};

}  // namespace tokengraft
