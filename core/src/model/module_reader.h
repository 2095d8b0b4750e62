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
  std::vector<const FrozenValues*>& all_values;
  const DecoderConfig& config;
  const WeightReader& read;
  const QuantizedReader& read_quantized;  ///< May be empty.
  at::ScalarType dtype;
  Ops ops;
  std::string scope;
  Quantization quantization = Quantization::none;  ///< Of the linear layers.
  bool int8 = false;                               ///< Of their products.

  /// A matrix stored as [rows, columns].
  [[nodiscard]] Projection table(const std::string& name, std::int64_t rows, std::int64_t columns) const;

  /// The same, by the tensor's whole name.
  [[nodiscard]] Weight rows(const std::string& tensor, std::int64_t rows, std::int64_t columns) const;

  /// A matrix that its file holds quantised, made a parameter. Nothing for any other.
  [[nodiscard]] std::optional<Weight> quantized(const WeightRequest& request) const;

  /// A layer's matrices of one input, which the family may store transposed. Those without a name are left out.
  [[nodiscard]] std::shared_ptr<const FrozenLinear> linear(const std::vector<WantedMatrix>& matrices,
                                                           std::int64_t inputs, bool bias) const;

  /// Of the model's kind, unless another is given.
  [[nodiscard]] std::shared_ptr<const FrozenNorm> norm(const std::string& name, std::int64_t size,
                                                       std::optional<NormKind> kind = {}) const;

  /// A tensor by its whole name within the scope, in the dtype that the model computes in, but at least f32.
  [[nodiscard]] at::Tensor numbers(const std::string& name, const std::vector<std::int64_t>& shape) const;

  /// The same for one that an adapter may replace.
  [[nodiscard]] std::shared_ptr<const FrozenValues> values(
      const std::string& name, const std::vector<std::int64_t>& shape,
      decltype(FrozenValues::prepare) prepare = std::identity()) const;

  /// A convolution's weights, as `convolve` takes them.
  [[nodiscard]] std::shared_ptr<const FrozenValues> taps(const std::string& name, std::int64_t channels,
                                                         std::int64_t count) const;

  /// Makes `values` the parameter for the stored tensor `name`.
  at::Tensor keep(std::string name, const at::Tensor& values) const;

  /// The same for a linear layer's matrix, which it quantises.
  [[nodiscard]] Weight keep_matrix(const std::string& name, const at::Tensor& matrix) const;

  /// Makes parameters of what `weight` holds.
  void keep_parts(const std::string& name, const Weight& weight) const;

  [[nodiscard]] std::string stored_name(const std::string& name, const char* ending) const;
};

}  // namespace tokengraft
