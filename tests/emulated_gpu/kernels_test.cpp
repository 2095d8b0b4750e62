#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <torch/autograd.h>

#include "ops/gpu/gpu_kernels.h"
#include "ops/gpu/gpu_linear.h"

namespace tokengraft {
namespace {

/// Within rounding to the dtype of `ours`, in every element.
bool rounds(const at::Tensor& ours, const at::Tensor& right) {
  return ours.sizes() == right.sizes() && at::allclose(ours.to(at::kDouble), right.to(at::kDouble),
                                                       ours.scalar_type() == at::kFloat ? 1e-5 : 0.004, 1e-5);
}

template <class Ours, class Plain>
void check_with_gradient(const at::Tensor& given, const Ours& ours, const Plain& plain) {
  REQUIRE(suits_gpu_kernels(Ops::tuned, given));
  const auto x = given.detach().requires_grad_();
  const auto exact = given.to(at::kDouble).requires_grad_();
  const auto result = ours(x);
  const auto right = plain(exact);
  const auto direction = at::randn({result.numel() + 1}, given.options()).slice(0, 1).view_as(result);
  CHECK(rounds(result, right));
  CHECK(rounds(torch::autograd::grad({result}, {x}, {direction})[0],
               torch::autograd::grad({right}, {exact}, {direction.to(at::kDouble)})[0]));
}

TEST_CASE("the GPU's norm, RoPE and activation have ATen's values and gradients, also on views") {
  at::manual_seed(0);
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const std::int64_t width = GENERATE(16, 48, 128, 2320);
  const auto heads = at::randn({7, 5, width}, dtype).slice(1, 1, 4);
  const auto weight = at::randn({width});
  for (const auto& x : {heads, heads.select(1, 2)}) {
    check_with_gradient(
        x, [&](const at::Tensor& y) { return gpu_rms_norm(y, weight, 0.01).values; },
        [&](const at::Tensor& y) { return at::rms_norm(y, width, weight.to(at::kDouble), 0.01); });
  }
  CHECK(rounds(gpu_rms_norm(heads, {}, 0.01).values, at::rms_norm(heads.to(at::kDouble), width, {}, 0.01)));
  check_with_gradient(
      heads.select(1, 0) * 30, [](const at::Tensor& y) { return gpu_swiglu(y).values; },
      [](const at::Tensor& y) { return at::silu(y.chunk(2, 1)[0]) * y.chunk(2, 1)[1]; });
  for (const std::int64_t half : {width / 2, std::int64_t{8}}) {
    const auto angles = at::randn({7, 1, half});
    const auto cos = angles.cos().to(dtype), sin = angles.sin().to(dtype);
    check_with_gradient(
        heads, [&](const at::Tensor& y) { return gpu_rope(y, cos, sin); },
        [&](const at::Tensor& y) {
          const auto parts = y.split_with_sizes({half, half, width - 2 * half}, 2);
          return at::cat({parts[0] * cos - parts[1] * sin, parts[1] * cos + parts[0] * sin, parts[2]}, 2);
        });
  }
  CHECK_FALSE(suits_gpu_kernels(Ops::tuned, heads.slice(2, 1, 9)));
}

TEST_CASE("the GPU's loss takes rows of any width and start, and writes nothing beside them") {
  at::manual_seed(0);
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const std::int64_t width = GENERATE(3, 704, 17'003);
  const auto whole = at::randn({5, width + 2}, dtype) * 4 + 100;
  const auto logits = whole.slice(1, 1, -1);
  logits[1][1] = -INFINITY;
  const auto targets = at::tensor({std::int64_t{0}, width - 1, std::int64_t{2}, width / 2, std::int64_t{1}});
  const auto before = whole.clone();
  const auto exact = logits.to(at::kDouble).requires_grad_();
  const auto right = at::cross_entropy_loss(exact, targets, {}, at::Reduction::None);
  CHECK(rounds(gpu_softmax_loss(logits, targets, false), right));
  CHECK(whole.equal(before));
  CHECK(rounds(gpu_softmax_loss(logits, targets, true), right));
  CHECK(rounds(logits, torch::autograd::grad({right.sum()}, {exact})[0]));
  CHECK((whole.select(1, 0).equal(before.select(1, 0)) && whole.select(1, -1).equal(before.select(1, -1))));
  logits[2][0] = NAN;
  CHECK(gpu_softmax_loss(logits, targets, true).isnan().nonzero().item<int>() == 2);
  CHECK(logits[2].isnan().all().item<bool>());
}

TEST_CASE("the GPU's products take any width, and quantised weights") {
  at::manual_seed(0);
  const auto dtype = GENERATE(at::kFloat, at::kBFloat16);
  const auto quantization = GENERATE(Quantization::none, Quantization::q8, Quantization::q4);
  const std::int64_t inputs = GENERATE(5, 40, 296);
  const LinearWeights weights{
      {{at::randn({35, inputs}, dtype), quantization}, {at::randn({3, inputs}, dtype), quantization}},
      {at::randn({35}, dtype), {}}};
  const auto x = at::randn({9, inputs}, dtype);
  CHECK(rounds(gpu_matrix(weights.matrices[0], x), weights.matrices[0].matrix()));
  const auto stacked = at::cat({weights.matrices[0].matrix(), weights.matrices[1].matrix()}).to(at::kFloat);
  const auto is_near = [&](const at::Tensor& ours, const at::Tensor& right) {
    return ((ours - right).norm() / right.norm()).item<double>() < (dtype == at::kFloat ? 1e-5 : 0.01);
  };
  const auto result = gpu_linear(x, weights);
  CHECK(result.stride(0) == (dtype == at::kFloat ? 38 : 40));
  CHECK(is_near(result, x.to(at::kFloat).mm(stacked.t()) + at::cat({weights.biases[0], at::zeros({3})})));
  CHECK(is_near(gpu_linear_gradient(result, weights), result.to(at::kFloat).mm(stacked)));
}

}  // namespace
}  // namespace tokengraft
