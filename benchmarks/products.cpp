// Prints, as JSON, the speed of the products with frozen bf16 weights, in f32 and in int8, and of LibTorch's.
#include <chrono>
#include <iostream>

#include <ATen/ATen.h>

#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/core/json.h"

namespace {

template <class Action>
double best_seconds(const Action& action) {
  double best = 1e9;
  for (int round = 0; round < 8; ++round) {
    const auto start = std::chrono::steady_clock::now();
    (void)action();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main() {
  const at::NoGradGuard no_grad;
  auto rows = tokengraft::Json::array();
  for (const auto& [tokens, in, out] : std::vector<std::array<std::int64_t, 3>>{{1024, 576, 1536},
                                                                                {1024, 1536, 576},
                                                                                {160, 576, 49152},
                                                                                {32, 576, 1536},
                                                                                {512, 2048, 2048},
                                                                                {1024, 2048, 11008}}) {
    const auto weight = at::randn({out, in});
    const auto input = at::randn({tokens, in});
    const auto gradient = at::randn({tokens, out});
    const tokengraft::FrozenLinear linear({{.weight = weight.to(at::kBFloat16)}});
    const tokengraft::FrozenLinear int8({{.weight = weight.to(at::kBFloat16)}}, tokengraft::Ops::tuned, /*int8=*/true);
    const auto codes = std::pair(input.to(at::kChar), weight.to(at::kChar));
    const double gigaflops = 2e-9 * static_cast<double>(tokens * in * out);
    rows.push_back({{"shape", {tokens, in, out}},
                    {"ours", gigaflops / best_seconds([&] { return linear.forward(input); })},
                    {"libtorch", gigaflops / best_seconds([&] { return input.mm(weight.t()); })},
                    {"ours_backward", gigaflops / best_seconds([&] { return linear.input_gradient(gradient); })},
                    {"libtorch_backward", gigaflops / best_seconds([&] { return gradient.mm(weight); })},
                    {"int8_ours", gigaflops / best_seconds([&] { return int8.forward(input); })},
                    {"int8_ours_backward", gigaflops / best_seconds([&] { return int8.input_gradient(gradient); })}});
    // Without VNNI, LibTorch's is a plain loop. It neither rounds its inputs nor scales its sums.
    if (tokengraft::int8_instructions() == "AVX512-VNNI")
      rows.back()["int8_libtorch"] =
          gigaflops / best_seconds([&] { return at::_int_mm(codes.first, codes.second.t()); });
  }
  std::cout << tokengraft::dump_json(rows) << '\n';
}
