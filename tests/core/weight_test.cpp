
#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {
namespace {

double relative_distance(const at::Tensor& ours, const at::Tensor& right) {
  return ((ours.to(at::kDouble) - right).norm() / right.norm()).item<double>();
}

TEST_CASE("quantised weights lie nearer than plain rounding to the extreme's scale leaves them", "[kernels]") {
  at::manual_seed(0);
  const auto matrix = at::randn({50, 256}) * at::rand({50, 1}).pow(4);
  const auto blocks = matrix.view({-1, 32});
  const auto step = blocks.gather(1, blocks.abs().argmax(1, true)) / -8;
  const auto plain = ((blocks / step).round().clamp_max(7) * step).view_as(matrix);
  CHECK(relative_distance(Weight(matrix, Quantization::q4).matrix(), matrix) < 0.97 * relative_distance(plain, matrix));
  CHECK(relative_distance(Weight(matrix, Quantization::q8).matrix(), matrix) < 0.006);
}

TEST_CASE("quantising keeps zeros, and does not hide a weight that is no number", "[kernels]") {
  const auto quantization = GENERATE(Quantization::q8, Quantization::q4);
  const auto matrix = at::zeros({3, 64});
  matrix[1][40] = NAN;
  matrix[2][0] = INFINITY;
  const auto values = Weight(matrix, quantization).matrix();
  CHECK(values[0].equal(matrix[0]));
  CHECK(values[1][40].isnan().item<bool>());
  CHECK(values[2][0].isnan().item<bool>());
}

TEST_CASE("products with quantised weights equal LibTorch's with their values, in any shape", "[kernels]") {
  at::manual_seed(0);
  const auto quantization = GENERATE(Quantization::q8, Quantization::q4);
  const std::int64_t tokens = GENERATE(1, 2, 7, 16, 17, 515);
  const std::int64_t width = GENERATE(5, 64, 1203);
  const auto source = at::randn({width, 35}).t();
  const Weight first(at::randn({613, width}).to(at::kBFloat16), quantization);
  const Weight second(source, quantization);
  CHECK(relative_distance(second.matrix(), source) < 0.1);
  const auto ids = at::tensor({612, 0, 17, 17}, at::kLong);
  CHECK(first.rows(ids).equal(first.matrix().index_select(0, ids)));

  const auto bias = at::randn({35});
  const auto x = at::randn({tokens, width + 1}).narrow(1, 1, width);
  const auto stacked = at::cat({first.matrix(), second.matrix()}).to(at::kDouble);
  const auto right = x.to(at::kDouble).mm(stacked.t()) + at::cat({at::zeros({613}), bias});
  for (const auto ops : {Ops::tuned, Ops::reference}) {
    const FrozenLinear linear({{.weight = first}, {.weight = second, .bias = bias}}, ops);
    CHECK(relative_distance(linear.forward(x), right) < 1e-5);
    CHECK(relative_distance(linear.input_gradient(right.to(at::kFloat)), right.mm(stacked)) < 1e-5);
  }
}

TEST_CASE("int8 products are exact where nothing rounds, in any shape and at the largest sums", "[kernels]") {
  if (int8_instructions().empty()) return;
  at::manual_seed(0);
  const std::int64_t tokens = GENERATE(32, 77);
  const std::int64_t width = GENERATE(5, 64, 2203);
  const auto signs = [](at::IntArrayRef shape) { return at::randint(-1, 2, shape, at::kFloat); };
  const auto first = signs({1113, width}).to(at::kBFloat16);
  const auto second = signs({width, 35}).t() * 3;
  const auto bias = at::randn({35});
  const auto x = signs({tokens, width + 1}).narrow(1, 1, width) * at::rand({tokens, 1});
  const auto gradient = signs({tokens, 1148});
  first[0].fill_(1);
  x[0].fill_(-7);
  const auto stacked = at::cat({first, second}).to(at::kDouble);
  const FrozenLinear linear({{.weight = first}, {.weight = second, .bias = bias}}, Ops::tuned, /*int8=*/true);
  CHECK(relative_distance(linear.forward(x), x.to(at::kDouble).mm(stacked.t()) + at::cat({at::zeros({1113}), bias})) <
        1e-5);
  CHECK(relative_distance(linear.input_gradient(gradient), gradient.to(at::kDouble).mm(stacked)) < 1e-5);
}

TEST_CASE("int8 sums do not overflow where both sides point the same way", "[kernels]") {
  if (int8_instructions().empty()) return;
  at::manual_seed(0);
  // From flat rows to spiky ones, in all of a span or in every other pair of it.
  const auto kept = (at::arange(64) % 4).le(GENERATE(1, 3)).roll(GENERATE(0, 2));
  const auto rows = at::rand({500, 64}).pow(at::linspace(0, 8, 500).unsqueeze(1)) * at::randn({500, 64}).sign() * kept;
  const FrozenLinear linear({{.weight = rows}}, Ops::tuned, /*int8=*/true);
  const auto sign = GENERATE(1, -1);
  const auto ratios = linear.forward(rows * sign).diagonal() / (rows.square().sum(1) * sign);
  CHECK((ratios - 1).abs().max().item<float>() < 0.03);
}

TEST_CASE("in int8 outliers are multiplied apart, wherever they lie and however many they are", "[kernels]") {
  if (int8_instructions().empty()) return;
  at::manual_seed(0);
  const std::int64_t width = GENERATE(70, 2203);
  const auto matrix = at::randn({width, width}).to(at::kBFloat16);
  const FrozenLinear linear({{.weight = matrix}}, Ops::tuned, /*int8=*/true);
  // From one in a row to as many as a gradient's can have.
  const auto counts = at::linspace(1, width / 18, 35).unsqueeze(1);
  const auto ranks = at::rand({35, width}).argsort();
  const auto large = ranks.lt(counts.floor()) * at::randn({35, width}).sign();
  const auto small = at::randn({35, width}) * 1e-3;
  const auto exact = matrix.to(at::kFloat);
  CHECK(relative_distance(linear.forward(large + small) - large.mm(exact.t()), small.mm(exact.t())) < 0.03);
  CHECK(relative_distance(linear.input_gradient(large + small) - large.mm(exact), small.mm(exact)) < 0.03);
}

TEST_CASE("in int8 a huge value spoils nothing, and what is no number spreads", "[kernels]") {
  if (int8_instructions().empty()) return;
  at::manual_seed(0);
  const auto matrix = at::randn({200, 1024});
  matrix.narrow(1, 0, 64).zero_();
  const Weight weight(matrix, GENERATE(Quantization::none, Quantization::q8, Quantization::q4));
  const FrozenLinear linear({{.weight = weight}}, Ops::tuned, /*int8=*/true);
  const auto x = at::randn({40, 1024});
  x.select(1, 3).fill_(1e4);
  const auto right = x.mm(weight.matrix().t());
  const double error = relative_distance(linear.forward(x), right);
  CHECK((error > 1e-3 && error < 0.02));
  CHECK(relative_distance(linear.input_gradient(right), right.mm(weight.matrix())) < 0.02);
  x[7][100] = GENERATE(NAN, INFINITY);
  CHECK(linear.forward(x).isfinite().any(1).logical_not().nonzero().item<int>() == 7);
}

}  // namespace
}  // namespace tokengraft
