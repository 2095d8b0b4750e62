#include "adapters/dropout.h"

#include <array>
#include <random>
#include <utility>

#include <ATen/ATen.h>

namespace tokengraft {
namespace {

thread_local std::optional<std::uint64_t> scope_seed;

std::uint32_t mixed(std::uint64_t seed, std::uint64_t stream) {
  std::array<std::uint32_t, 1> result{};
  std::seed_seq{seed, seed >> 32, stream}.generate(result.begin(), result.end());
  return result[0];
}

}  // namespace

DropoutScope::DropoutScope(std::optional<std::uint64_t> seed) : previous_(std::exchange(scope_seed, seed)) {}

DropoutScope::~DropoutScope() { scope_seed = previous_; }

bool is_training_pass() { return scope_seed || at::GradMode::is_enabled(); }

at::Tensor kept_mask(const at::Tensor& input, double probability, std::uint64_t stream) {
  std::optional<at::Generator> generator;
  if (scope_seed) {
    generator = at::globalContext().defaultGenerator(input.device()).clone();
    generator->set_current_seed(mixed(*scope_seed, stream));
  }
  return at::empty(input.sizes(), input.options().dtype(at::kBool)).bernoulli_(1 - probability, std::move(generator));
}

}  // namespace tokengraft
