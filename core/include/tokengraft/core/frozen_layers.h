#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tokengraft/core/ops.h"
#include "tokengraft/core/weight.h"

namespace tokengraft {

struct LinearWeights;

/// One matrix of a checkpoint.
struct Projection {
  std::string module;  ///< As transformers and PEFT call it: "model.layers.0.self_attn.q_proj".
  std::string tensor;  ///< The weight's name in the checkpoint. A tied head has the table's.
  Weight weight;
  at::Tensor bias;          ///< [out], or undefined.
  bool transposed = false;  ///< The checkpoint holds [in, out].
  std::int64_t offset = 0;  ///< Where its outputs start among those of its FrozenLinear.
};

/// Projections of one input with their outputs side by side: q, k and v, or gate and up, or just one.
class FrozenLinear : public std::enable_shared_from_this<FrozenLinear> {
 public:
  /// Sets the offsets. All must be quantised alike. With `int8`, the CPU rounds both sides of a product of many tokens
  /// to 8 bits.
  explicit FrozenLinear(std::vector<Projection> projections, Ops ops = Ops::tuned, bool int8 = false);

  /// input W^T + b: [T, in] to [T, out], in a new tensor of the input's dtype. Differentiable in the input.
  [[nodiscard]] at::Tensor forward(const at::Tensor& input) const;

  /// Whether `forward` takes its tuned version for this input.
  [[nodiscard]] bool is_tuned_for(const at::Tensor& input) const;

  /// gradient W, [T, out] to [T, in]: the tuned version's backward, for an adapter that writes its own.
  [[nodiscard]] at::Tensor input_gradient(const at::Tensor& gradient) const;

  [[nodiscard]] std::int64_t inputs() const { return projections_.front().weight.inputs(); }
  [[nodiscard]] std::int64_t outputs() const {
    return projections_.back().offset + projections_.back().weight.outputs();
  }

  [[nodiscard]] const std::vector<Projection>& projections() const { return projections_; }

 private:
  std::vector<Projection> projections_;
  std::shared_ptr<const LinearWeights> weights_;
  Ops ops_;
};

/// The same linear layer of each of a layer's experts.
class FrozenExperts {
 public:
  FrozenExperts(std::string module, std::vector<std::shared_ptr<const FrozenLinear>> experts)
      : module_(std::move(module)), experts_(std::move(experts)) {}

  /// [n, in] to [n, out]. The first `counts[0]` rows go through the first expert, and so on.
  [[nodiscard]] at::Tensor forward(const at::Tensor& input, at::IntArrayRef counts) const;

  /// As transformers and PEFT call their stack: "model.layers.0.mlp.experts.down_proj".
  [[nodiscard]] const std::string& module() const { return module_; }
  [[nodiscard]] const std::vector<std::shared_ptr<const FrozenLinear>>& experts() const { return experts_; }

 private:
  std::string module_;
  std::vector<std::shared_ptr<const FrozenLinear>> experts_;
};

/// A table with a row for each id.
class FrozenTable {
 public:
  FrozenTable(Projection table, at::ScalarType dtype) : table_(std::move(table)), dtype_(dtype) {}

  /// [T] ids, on the table's device, to the stored rows [T, d], in the dtype that the model computes in and before any
  /// embedding scale.
  [[nodiscard]] at::Tensor forward(const at::Tensor& ids) const;

  /// Its names, and its weight [V, d].
  [[nodiscard]] const Projection& table() const { return table_; }

 private:
  Projection table_;
  at::ScalarType dtype_;
};

}  // namespace tokengraft
