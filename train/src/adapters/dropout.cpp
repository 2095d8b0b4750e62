#include "adapters/dropout.h"

#include <array>
#include <random>
#include <utility>

#include <ATen/ATen.h>

namespace tokengraft {
namespace {

std::uint32_t mixed(std::uint64_t seed, std::uint64_t stream) {
  std::array<std::uint32_t, 1> result{};
  std::seed_seq{seed, seed >> 32, stream}.generate(result.begin(), result.end());
  return result[0];
}

}  // namespace

at::Tensor kept_mask(const at::Tensor& input, double probability, const DropoutDraw& draw) {
  std::optional<at::Generator> generator;
  if (draw.seed) {
    generator = at::globalContext().defaultGenerator(input.device()).clone();
    generator->set_current_seed(mixed(*draw.seed, draw.stream));
  }
  return at::empty(input.sizes(), input.options().dtype(at::kBool)).bernoulli_(1 - probability, std::move(generator));
}

bool drops(double probability, std::optional<std::uint64_t> seed) {
  return probability > 0 && (seed || at::GradMode::is_enabled());
}

at::Tensor dropped(const at::Tensor& input, double probability, const DropoutDraw& draw) {
  return drops(probability, draw.seed) ? input * kept_mask(input, probability, draw) / (1 - probability) : input;
}

}  // namespace tokengraft
