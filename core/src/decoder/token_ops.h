#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include "tokengraft/core/decoder_config.h"

// The steps of a block that treat each token alone. Each is written in LibTorch's operators, for any device and dtype,
// and takes kernels of ours, forward and backward, where `suits_kernels`.
namespace tokengraft {

inline bool suits_kernels(const at::Tensor& x) {
  return x.is_cpu() && x.scalar_type() == at::kFloat && x.stride(-1) == 1;
}

/// Where LibTorch's operators would widen it anyway, it is faster to widen it once for the kernels.
inline bool is_cpu_bf16(const at::Tensor& x) { return x.is_cpu() && x.scalar_type() == at::kBFloat16; }

inline bool needs_gradient(const at::Tensor& x) { return x.requires_grad() && at::GradMode::is_enabled(); }

struct Norm {
  bool centred = false;
  double epsilon = 0;
  at::Tensor weight;  ///< At least f32, or undefined.
  at::Tensor bias;

  /// Over the last axis of [T, d] or [T, heads, head_dim].
  [[nodiscard]] at::Tensor operator()(const at::Tensor& x) const;
};

/// RoPE at the positions of one pass.
class Rotation {
 public:
  Rotation(const DecoderConfig& config, const Rope& rope, const at::Tensor& positions,
           const at::TensorOptions& options);

  /// Turns [T, heads, head_dim].
  [[nodiscard]] at::Tensor operator()(const at::Tensor& x) const;

 private:
  PositionKind kind_;
  at::Tensor cos_;  ///< [T, 1, head_dim / 2]
  at::Tensor sin_;
};

/// [T, width] to activation(x), or [T, 2 width] to activation(gate) * up.
at::Tensor activate(const at::Tensor& x, Activation activation, std::int64_t width);

}  // namespace tokengraft
