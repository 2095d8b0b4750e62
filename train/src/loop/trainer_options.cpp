#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/train/trainer.h"

#include "loop/collectives.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMaxSteps = 1'000'000'000;
constexpr std::int64_t kMaxBatch = 1 << 16;

}  // namespace

std::int64_t TrainerOptions::rank() const { return Collectives{group}.rank(); }

std::int64_t TrainerOptions::step_sequences() const {
  return pass_sequences() * grad_accum * Collectives{group}.world_size();
}

std::int64_t TrainerOptions::run_sequences(std::int64_t epoch_size) const {
  if (steps || minutes) return steps.value_or(kMaxSteps) * step_sequences();
  return std::llround(std::ceil(epochs.value_or(1) * static_cast<double>(epoch_size)));
}

std::int64_t TrainerOptions::run_steps(std::int64_t epoch_size) const {
  return (run_sequences(epoch_size) + step_sequences() - 1) / step_sequences();
}

void TrainerOptions::validate() const {
  const auto require = [](bool holds, const auto&... rule) {
    if (!holds) fail(ErrorKind::usage, rule..., ".");
  };
  const auto from_zero = [](double value) { return std::isfinite(value) && value >= 0; };
  require(!steps || !epochs, "Give `steps` or `epochs`, not both");
  require(!minutes || (!steps && !epochs), "`minutes` goes with neither `steps` nor `epochs`");
  require(!minutes || (*minutes > 0 && *minutes <= 1e6), "`minutes` must be above 0, and at most a million");
  require(!steps || (*steps >= 1 && *steps <= kMaxSteps), "`steps` must be from 1 to ", kMaxSteps);
  require(!epochs || (*epochs > 0 && *epochs <= 1e6), "`epochs` must be above 0, and at most a million");
  require(pass_sequences() >= 1 && pass_sequences() <= kMaxBatch, "`batch_size` must be from 1 to ", kMaxBatch);
  require(grad_accum >= 1 && grad_accum <= kMaxBatch, "`grad_accum` must be from 1 to ", kMaxBatch);
  require(from_zero(rate()), "`learning_rate` must be 0 or more");
  require(from_zero(row_rate()) && from_zero(head_rate()), "`row_learning_rate` must be 0 or more");
  require(from_zero(engram_rate()), "`engram_learning_rate` must be 0 or more");
  require(from_zero(module_rate()), "`module_learning_rate` must be 0 or more");
  require(warmup >= 0 && warmup <= 1, "`warmup` is a share of the steps, from 0 to 1");
  require(decay == "cosine" || decay == "linear" || decay == "constant", "Unknown `decay` ", in_quotes(decay),
          ". Supported: cosine, linear, constant");
  require(from_zero(weight_decay), "`weight_decay` must be 0 or more");
  require(from_zero(max_gradient_norm), "`max_gradient_norm` must be 0 or more");
}

}  // namespace tokengraft
