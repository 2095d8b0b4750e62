#include "ops/cpu/quantized_linear.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"

#include "ops/cpu/threaded_product.h"

namespace tokengraft {
namespace {

using kernels::kPanelOutputs;

/// Up to here, unpacking the codes again for every four tokens costs less than packing them as floats.
constexpr std::int64_t kUnpackedTokens = 16;

void multiply_few_tokens(const at::Tensor& x, const std::vector<Weight>& weights, const at::Tensor& output) {
  const auto blocks = at::divup(x.size(1), kernels::kBlockInputs);
  std::array<std::vector<kernels::BlockInput>, 2> inputs;  // For codes of 4 bits, and for wider ones.
  for (const auto& weight : weights) {
    auto& own = inputs.at(weight.bits() > 4);
    if (!own.empty()) continue;
    own.resize(x.size(0) * blocks);
    for (std::int64_t t = 0; t < x.size(0); ++t)
      kernels::prepare_inputs(std::span(x.const_data_ptr<float>() + t * x.size(1), x.size(1)), weight.bits(),
                              &own[t * blocks]);
  }
  const kernels::Rows<float> all{output.data_ptr<float>(), output.size(0), output.size(1), output.size(1)};
  // A panel goes to the thread that has its first output.
  at::parallel_for(
      0, all.width, at::divup(at::internal::GRAIN_SIZE, x.size(1)), [&](std::int64_t begin, std::int64_t end) {
        std::int64_t first = 0;
        for (const auto& weight : weights) {
          const auto matrix = blocks_of(weight);
          const auto start = at::divup(std::max<std::int64_t>(begin - first, 0), kPanelOutputs) * kPanelOutputs;
          for (auto row = start; row < std::min(weight.outputs(), end - first); row += kPanelOutputs)
            kernels::multiply_blocks(
                inputs.at(matrix.bits > 4).data(), matrix, row,
                {all.data + first + row, all.count, std::min(kPanelOutputs, weight.outputs() - row), all.stride});
          first += weight.outputs();
        }
      });
}

}  // namespace

at::Tensor quantized_linear(const at::Tensor& input, const LinearWeights& weights) {
  const auto x = input.to(at::kFloat).contiguous();
  const auto output = at::empty({x.size(0), weights.outputs()}, x.options());
  const bool few = detail::ProductChoice::counted(x.size(0)) <= kUnpackedTokens;
  if (few) multiply_few_tokens(x, weights.matrices, output);
  std::int64_t first = 0;
  for (std::size_t i = 0; i < weights.matrices.size(); first += weights.matrices[i++].outputs()) {
    const auto& weight = weights.matrices[i];
    const auto bias = weights.biases[i].defined() ? weights.biases[i].to(at::kFloat).contiguous() : at::Tensor();
    if (!few) {
      multiply_by_panels(x, factor_of(weight, true), output.narrow(1, first, weight.outputs()), bias);
    } else if (bias.defined()) {
      output.narrow(1, first, weight.outputs()).add_(bias);
    }
  }
  return output.to(input.dtype());
}

at::Tensor quantized_linear_gradient(const at::Tensor& input, const LinearWeights& weights) {
  const auto x = input.to(at::kFloat).contiguous();
  const auto output = at::empty({x.size(0), weights.matrices.front().inputs()}, x.options());
  std::int64_t first = 0;
  for (const auto& weight : weights.matrices) {
    multiply_by_panels(x.narrow(1, first, weight.outputs()), factor_of(weight, false), output,
                       first > 0 ? output : at::Tensor());
    first += weight.outputs();
  }
  return output.to(input.dtype());
}

}  // namespace tokengraft
