#include <algorithm>
#include <cmath>
#include <limits>

#include <ATen/ATen.h>

#include "loop/collectives.h"
#include "tasks/task.h"

// Every rate that is chosen from the model. Only what the options leave unset is filled in.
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

/// Adam moves each value by about the rate in a step. Models differ tenfold in the size of their weights, so rates are
/// these shares of the weights' spread.
constexpr double kLoraStep = 0.0037;
constexpr double kRowStep = 0.07;

/// A step of a head's row moves its logit by up to the rate times the L1 norm of a state. More than this is noise.
constexpr double kLogitStep = 4;

/// A static model's step costs little more than its update, and a row learns only from the pairs that hold its token.
constexpr std::int64_t kStaticPairs = 2048;
constexpr double kStaticEpochs = 5;
constexpr double kStaticRowStep = 0.1;

/// The root mean square of a matrix's values about its mean row.
double spread_of(const Weight& table, std::int64_t most_rows = std::numeric_limits<std::int64_t>::max()) {
  const auto count = std::min(table.outputs(), most_rows);
  const auto stride = std::max<std::int64_t>(1, count / kSampledRows);
  const auto rows =
      table.rows(at::arange(0, count, stride, at::dtype(at::kLong).device(table.device()))).to(at::kFloat);
  return (rows - rows.mean(0)).square().mean().sqrt().item<double>();
}

/// To two digits, so that it can be shown and typed, and no order of summing changes it.
double rounded_rate(double rate) {
  if (!std::isnormal(rate)) return kDefaultLearningRate;
  const double scale = std::pow(10, 1 - std::floor(std::log10(rate)));
  return std::round(rate * scale) / scale;
}

double rate_for(const TrainedRows& rows, std::int64_t steps) {
  return rounded_rate(kDrift / std::sqrt(std::max(steps, kLeastSteps)) * spread_of(rows.base.weight));
}

double median_spread(const Decoder& model) {
  std::vector<double> spreads;
  for (const auto* linear : model.linears()) {
    for (const auto& projection : linear->projections()) spreads.push_back(spread_of(projection.weight, 256));
  }
  std::ranges::sort(spreads);
  return spreads[spreads.size() / 2];
}

double head_rate(const Decoder& model, std::vector<std::int64_t> sample) {
  const at::NoGradGuard no_grad;
  sample.resize(std::clamp<std::int64_t>(std::ssize(sample), 1, model.config().context));
  const auto states = model.forward(PackedTokens::of(sample), {none});
  const double reach = states.abs().sum(1).median().item<double>() * model.config().logit_scale;
  return rounded_rate(std::min(kRowStep * spread_of(model.head_table().weight), kLogitStep / reach));
}

TrainerOptions by_spread(const TrainingRun& run, double lora_step, double row_step) {
  auto options = run.options.trainer;
  const auto& model = *run.model;
  if (!options.learning_rate) options.learning_rate = rounded_rate(lora_step * median_spread(model));
  if (options.row_learning_rate) return options;
  options.row_learning_rate = rounded_rate(row_step * spread_of(model.input_table().table().weight));
  if (!options.head_learning_rate)
    options.head_learning_rate = rounded_rate(row_step * spread_of(model.head_table().weight));
  return options;
}

}  // namespace

TrainerOptions Task::schedule(const TrainingRun& run) const {
  auto options = run.options.trainer;
  // Whole tables are mostly rows that have trained, which the rates for new ones would spoil.
  if (!run.adapter || run.adapter->options().all_rows) return options;
  const auto& adapter = *run.adapter;
  const auto& data = run.data;
  if (std::ranges::none_of(adapter.options().rows,
                           [&](auto id) { return std::ranges::binary_search(run.new_ids, id); }))
    return options;
  // A rate that is given with the rows is meant for them too.
  if (run.options.rows && !run.options.rows->empty() && !options.row_learning_rate)
    options.row_learning_rate = options.learning_rate;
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

TrainerOptions adapting_schedule(const TrainingRun& run, const std::vector<std::int64_t>& sample) {
  auto options = run.options.trainer;
  const auto& model = *run.model;
  if (!options.learning_rate) options.learning_rate = rounded_rate(kLoraStep * median_spread(model));
  if (options.row_learning_rate) return options;
  const bool has_head = model.config().has_head;
  const bool tied = has_head && model.config().tied_head;
  options.row_learning_rate =
      tied ? head_rate(model, sample) : rounded_rate(kRowStep * spread_of(model.input_table().table().weight));
  if (has_head && !tied && !options.head_learning_rate) options.head_learning_rate = head_rate(model, sample);
  return options;
}

TrainerOptions static_schedule(const TrainingRun& run) {
  auto options = run.options.trainer;
  options.batch_size = std::min(options.batch_size.value_or(kStaticPairs), run.data.size());
  if (!options.steps && !options.epochs && !options.minutes) options.epochs = kStaticEpochs;
  if (!options.row_learning_rate) {
    options.row_learning_rate = options.learning_rate.value_or(
        rounded_rate(kStaticRowStep * spread_of(run.model->input_table().table().weight)));
  }
  return options;
}

// It starts near its teacher, where the noise of larger steps undoes what they gain.
TrainerOptions healing_schedule(const TrainingRun& run) {
  return by_spread(run, /*lora_step=*/0.001, /*row_step=*/0.003);
}

TrainerOptions drafting_schedule(const TrainingRun& run) {
  return by_spread(run, /*lora_step=*/0.008, /*row_step=*/0.018);
}

}  // namespace tokengraft
