#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Generator.h>
#include <torch/nn/module.h>

#include "tokengraft/train/adapter.h"

#include "adapters/dora.h"
#include "adapters/dropout.h"

namespace tokengraft {

/// Throws unless the rank, alpha and dropout make sense, and DoRA has no bias.
void validate(const Lora& lora);

/// PEFT's start: A is uniform within 1 / sqrt(in), and B is zero. `generator` is the CPU's, whatever the device.
LoraFactors initial_factors(const Projection& base, const Lora& lora, at::ScalarType dtype, at::Generator& generator);

/// scale * B A x in autograd's own operators, for an input [..., in].
at::Tensor low_rank_update(const at::Tensor& input, const at::Tensor& a, const at::Tensor& b, double scale);

/// A and B as a linear layer uses them. Those of a tied head are new views of the table's.
at::Tensor down_of(const LoraFactors& factors);
at::Tensor up_of(const LoraFactors& factors);

/// LoRA on some of the projections of one FrozenLinear.
class LoraLayer : public torch::nn::Module {
 public:
  /// `gains` has one for each of `factors`, or none. The projections take dropout streams from `first_stream` up.
  LoraLayer(std::vector<LoraFactors> factors, std::vector<std::shared_ptr<const DoraGains>> gains, double dropout,
            std::uint64_t first_stream);

  [[nodiscard]] at::Tensor forward(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const;

 private:
  /// What the backward of `fused` needs beside its saved tensors.
  struct Step {
    std::shared_ptr<const FrozenLinear> base;
    double kept = 1;  ///< The share that dropout left.
    bool input_needs_gradient = false;
    std::function<at::Tensor(const at::Tensor&)> remake;  ///< Of the input from what was saved in its place, if it was.
  };

  [[nodiscard]] double dropout() const { return is_training() ? dropout_ : 0; }

  /// Each gives W x + scale B A dropout(x), and the first also DoRA's result under dropout.
  [[nodiscard]] at::Tensor plain(const FrozenLinear& base, const at::Tensor& input, const PassOptions& pass) const;
  [[nodiscard]] at::Tensor fused(const FrozenLinear& base, const LinearInput& input, const PassOptions& pass) const;

  [[nodiscard]] at::Tensor gain(std::size_t index) const;
  [[nodiscard]] at::Tensor with_gains(const FrozenLinear& base, const at::Tensor& output) const;

  /// One projection's part of all the A stacked, on axis 0, or of their product with the input, on axis 1.
  [[nodiscard]] at::Tensor part_of(const at::Tensor& stacked, std::int64_t axis, std::size_t index) const;

  /// Multiplies each projection's rows by its scale, over `kept`.
  void scale_rows(const at::Tensor& stacked, double kept) const;

  /// The input's gradient, then A's and B's for each projection.
  [[nodiscard]] std::vector<at::Tensor> gradients(const Step& step, const at::Tensor& gradient,
                                                  const std::vector<at::Tensor>& saved) const;

  std::vector<LoraFactors> factors_;
  std::vector<std::shared_ptr<const DoraGains>> gains_;
  std::vector<std::int64_t> starts_{0};  ///< Of each projection's ranks among all, and then their end.
  double dropout_;
  std::uint64_t first_stream_;
};

}  // namespace tokengraft
