#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// A matrix to read: its name in TensorNames, and its outputs.
struct WantedMatrix {
  std::string name;
  std::int64_t outputs = 0;
};

/// Reads the modules that TensorNames lists under one scope, "" or "layers.3.", and makes them parameters of `owner`.
struct ModuleReader {
  torch::nn::Module& owner;
  std::vector<const FrozenNorm*>& norms;  ///< Gains each that has a weight.
  const DecoderConfig& config;
  const WeightReader& read;
  at::ScalarType dtype;
  Ops ops;
  std::string scope;
  Quantization quantization = Quantization::none;  ///< Of the linear layers.
  bool int8 = false;                               ///< Of their products.

  /// A matrix stored as [rows, columns].
  [[nodiscard]] Projection table(const std::string& name, std::int64_t rows, std::int64_t columns) const;

  /// A layer's matrices of one input, which the family may store transposed. Those without a name are left out.
  [[nodiscard]] std::shared_ptr<const FrozenLinear> linear(const std::vector<WantedMatrix>& matrices,
                                                           std::int64_t inputs, bool bias) const;

  /// Of the model's kind, unless another is given.
  [[nodiscard]] std::shared_ptr<const FrozenNorm> norm(const std::string& name, std::int64_t size,
                                                       std::optional<NormKind> kind = {}) const;

  /// A tensor by its whole name within the scope, in the dtype that the model computes in, but at least f32.
  [[nodiscard]] at::Tensor numbers(const std::string& name, const std::vector<std::int64_t>& shape) const;

  /// A convolution's weights, as `convolve` takes them.
  [[nodiscard]] at::Tensor taps(const std::string& name, std::int64_t channels, std::int64_t count) const;

  /// Makes `values` the parameter for the stored tensor `name`.
  at::Tensor keep(std::string name, const at::Tensor& values) const;

  /// The same for a linear layer's matrix, which it quantises.
  [[nodiscard]] Weight keep_matrix(const std::string& name, const at::Tensor& matrix) const;

  [[nodiscard]] std::string stored_name(const std::string& name, const char* ending) const;
};

}  // namespace tokengraft
