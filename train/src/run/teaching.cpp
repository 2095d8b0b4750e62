#include "run/teaching.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "loop/collectives.h"

namespace tokengraft {
namespace {

/// Fewer updates do not bring a new row from the middle of the table to where it wins, and only there.
constexpr std::int64_t kLeastSteps = 40;

/// Adam moves each value by about the rate in a step, so over T steps noise moves it by rate * sqrt(T). The rate is set
/// so that this is kDrift of the table's spread. A token that is due in n steps then moves sqrt(n) times as far.
constexpr double kDrift = 0.4;

/// Stands for the steps of a run whose budget is in minutes.
constexpr std::int64_t kUsualSteps = 400;

constexpr std::int64_t kSampledRows = 4096;

double rate_for(const TrainedRows& rows, std::int64_t steps) {
  return rounded_rate(kDrift / std::sqrt(std::max(steps, kLeastSteps)) * spread_of(rows.base.weight.matrix()));
}

}  // namespace

double spread_of(const at::Tensor& table) {
  const auto stride = std::max<std::int64_t>(1, table.size(0) / kSampledRows);
  const auto rows = table.slice(0, 0, table.size(0), stride).to(at::kFloat);
  return (rows - rows.mean(0)).square().mean().sqrt().item<double>();
}

double rounded_rate(double rate) {
  if (!std::isnormal(rate)) return kDefaultLearningRate;
  const double scale = std::pow(10, 1 - std::floor(std::log10(rate)));
  return std::round(rate * scale) / scale;
}

TrainerOptions with_teaching_defaults(TrainerOptions options, const Adapter& adapter, const TrainingData& data) {
  if (!options.steps && !options.minutes) {
    // On little data, smaller batches give more updates before any example comes again.
    const auto passes = kLeastSteps * options.grad_accum * Collectives{options.group}.world_size();
    const auto fitting = std::clamp<std::int64_t>(options.run_sequences(data.size()) / passes, 1, kDefaultBatchSize);
    options.batch_size = options.batch_size.value_or(fitting);
    if (!options.epochs && options.run_steps(data.size()) < kLeastSteps) options.steps = kLeastSteps;
  }
  if (options.row_learning_rate) return options;
  const auto steps = options.minutes ? kUsualSteps : options.run_steps(data.size());
  if (adapter.table_rows()) options.row_learning_rate = rate_for(*adapter.table_rows(), steps);
  if (adapter.head_rows() && !options.head_learning_rate)
    options.head_learning_rate = rate_for(*adapter.head_rows(), steps);
  return options;
}

}  // namespace tokengraft
