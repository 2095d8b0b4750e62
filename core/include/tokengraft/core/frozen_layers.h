#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <torch/nn/module.h>

namespace tokengraft {

/// One matrix of a checkpoint.
struct Projection {
  std::string module;       ///< As transformers and PEFT call it: "model.layers.0.self_attn.q_proj".
  std::string tensor;       ///< The weight's name in the checkpoint. A tied head has the table's.
  at::Tensor weight;        ///< [out, in]. It may be bf16 in a model that computes in f32.
  at::Tensor bias;          ///< [out], or undefined.
  bool transposed = false;  ///< The checkpoint holds [in, out].
  std::int64_t offset = 0;  ///< Where its outputs start among those of its FrozenLinear.
};

/// Projections of one input with their outputs side by side: q, k and v, or gate and up, or just one.
class FrozenLinear : public torch::nn::Module {
 public:
  /// Sets the offsets.
  explicit FrozenLinear(std::vector<Projection> projections);

  /// [T, in] to [T, out], through the adapter if there is one.
  [[nodiscard]] at::Tensor forward(const at::Tensor& input) const {
    return adapter ? adapter(*this, input) : product(input);
  }

  /// input W^T + b, in a new tensor of the input's dtype. Differentiable, and saves no activation for a frozen weight.
  [[nodiscard]] at::Tensor product(const at::Tensor& input) const;

  /// gradient W, [T, out] to [T, in]: the backward of `product`, for an adapter that writes its own.
  [[nodiscard]] at::Tensor input_gradient(const at::Tensor& gradient) const;

  [[nodiscard]] const std::vector<Projection>& projections() const { return projections_; }

  /// If set, it stands in for `product`, which it may call.
  std::function<at::Tensor(const FrozenLinear& base, const at::Tensor& input)> adapter;

 private:
  std::vector<Projection> projections_;
};

/// The input table.
class FrozenTable : public torch::nn::Module {
 public:
  FrozenTable(Projection table, at::ScalarType dtype);

  /// [T] ids, on the table's device, to [T, d], through the adapter if there is one.
  [[nodiscard]] at::Tensor forward(const at::Tensor& ids) const { return adapter ? adapter(*this, ids) : rows(ids); }

  /// The stored rows, in the dtype that the model computes in and before any embedding scale.
  [[nodiscard]] at::Tensor rows(const at::Tensor& ids) const;

  /// Its names, and its weight [V, d].
  [[nodiscard]] const Projection& table() const { return table_; }

  /// If set, it stands in for `rows`, which it may call.
  std::function<at::Tensor(const FrozenTable& base, const at::Tensor& ids)> adapter;

 private:
  Projection table_;
  at::ScalarType dtype_;
};

}  // namespace tokengraft
