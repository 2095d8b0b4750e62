#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Generator.h>
#include <torch/nn/module.h>

#include "tokengraft/train/adapter.h"

#include "adapters/dropout.h"

namespace tokengraft {

/// Throws unless the rank, alpha and dropout make sense.
void validate(const Lora& lora);

/// PEFT's start: A is uniform within 1 / sqrt(in), and B is zero. `generator` is the CPU's, whatever the device.
LoraFactors initial_factors(const Projection& base, const Lora& lora, at::ScalarType dtype, at::Generator& generator);

/// scale * B A dropout(x) in autograd's own operators, for an input [..., in].
at::Tensor low_rank_update(const at::Tensor& input, const at::Tensor& a, const at::Tensor& b, const Lora& lora,
                           bool training, const DropoutDraw& draw);

/// LoRA on some of the projections of one FrozenLinear.
class LoraLayer : public torch::nn::Module {
 public:
  /// Its projections take dropout streams from `first_stream` up.
  LoraLayer(std::vector<LoraFactors> factors, Lora lora, std::uint64_t first_stream);

  [[nodiscard]] at::Tensor forward(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const;

 private:
  /// What the backward of `fused` needs beside its saved tensors.
  struct Step {
    std::shared_ptr<const FrozenLinear> base;
    double scale = 1;
    bool input_needs_gradient = false;
    std::function<at::Tensor(const at::Tensor&)> remake;  ///< Of the input from what was saved in its place, if it was.
  };

  [[nodiscard]] at::Tensor fused(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const;

  /// The input's gradient, then A's and B's for each projection.
  [[nodiscard]] std::vector<at::Tensor> gradients(const Step& step, const at::Tensor& gradient,
                                                  const std::vector<at::Tensor>& saved) const;

  std::vector<LoraFactors> factors_;
  Lora lora_;
  std::uint64_t first_stream_;
};

}  // namespace tokengraft
