#pragma once

#include <cstdint>
#include <string_view>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// The bits of a weight. Every 32 weights of a row also share a scale of 16 bits.
enum class Quantization : std::uint8_t { none = 0, q4 = 4, q8 = 8 };

/// "q8" or "q4", which may end in "_0" as GGUF's types do, in any letter case.
Quantization parse_quantization(std::string_view name);

/// A frozen matrix [outputs, inputs], however it is stored. Copies share the storage.
class Weight {
 public:
  Weight() = default;

  /// With no quantization it shares `matrix`, which may be bf16 in a model that computes in f32.
  Weight(at::Tensor matrix, Quantization quantization = Quantization::none);

  [[nodiscard]] std::int64_t outputs() const { return outputs_; }
  [[nodiscard]] std::int64_t inputs() const { return inputs_; }
  [[nodiscard]] at::Device device() const { return stored_.device(); }
  [[nodiscard]] Quantization quantization() const { return quantization_; }
  [[nodiscard]] bool is_quantized() const { return quantization_ != Quantization::none; }

  /// The values that products use. If they are quantised, each call makes them anew, in f32.
  [[nodiscard]] at::Tensor matrix() const;
  [[nodiscard]] at::Tensor rows(const at::Tensor& ids) const;

  /// The matrix, or else its codes, in the layout of the CPU's kernels; and their scales.
  [[nodiscard]] const at::Tensor& stored() const { return stored_; }
  [[nodiscard]] const at::Tensor& scales() const { return scales_; }

 private:
  [[nodiscard]] at::Tensor widened(const at::Tensor& codes, const at::Tensor& scales) const;

  at::Tensor stored_;
  at::Tensor scales_;
  std::int64_t outputs_ = 0;
  std::int64_t inputs_ = 0;
  Quantization quantization_ = Quantization::none;
};

}  // namespace tokengraft
