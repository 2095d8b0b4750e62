#include "tokengraft/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "data/fingerprint.h"
#include "loop/collectives.h"
#include "loop/data_mix.h"
#include "loop/diverged.h"
#include "loop/plan.h"
#include "loop/step_loss.h"
#include "loop/stopwatch.h"

namespace tokengraft {
namespace {

Collectives world_of(const TrainerOptions& options, const Adapter& adapter) {
  return {options.group, adapter.model()->device()};
}

AdamW optimizer_for(const Adapter& adapter, const TrainerOptions& options) {
  options.validate();
  return AdamW(adapter,
               {options.rate(), options.row_rate(), options.head_rate(), options.engram_rate(), options.weight_decay,
                options.module_rate()},
               options.adamw.value_or(AdamWOptions()));
}

/// For the step with index `step`. Never 0, which would waste the step.
double rate_factor(const TrainerOptions& options, std::int64_t step, std::int64_t steps) {
  const double rising = std::floor(options.warmup * static_cast<double>(steps));
  const auto now = static_cast<double>(step);
  if (now < rising) return (now + 1) / (rising + 1);
  const double progress = (now - rising) / (static_cast<double>(steps) - rising);
  if (options.decay == "constant") return 1;
  return options.decay == "linear" ? 1 - progress : (1 + std::cos(std::numbers::pi * progress)) / 2;
}

[[noreturn]] void fail_not_finite(const char* what, std::int64_t step) {
  throw Diverged(concat("The ", what, " is not finite at step ", step,
                        ", so training stops; any checkpoint saved before is kept. Try a lower `learning_rate`."));
}

BatchSource checked_source(const TrainingData& data, const Adapter& adapter, const TrainerOptions& options) {
  options.validate();
  data.require_fit(*adapter.model(), adapter.hooks(), options.pass_sequences());
  return data;
}

}  // namespace

Trainer::Trainer(std::shared_ptr<Adapter> adapter, std::vector<Objective> objectives, TrainerOptions options)
    : adapter_(std::move(adapter)),
      data_(std::make_shared<DataMix>(std::move(objectives), options.seed)),
      options_(std::move(options)),
      optimizer_(optimizer_for(*adapter_, options_)),
      step_sequences_(options_.step_sequences()),
      run_sequences_(options_.run_sequences(data_->epoch_size())),
      steps_(options_.run_steps(data_->epoch_size())) {
  plan_ = plan_of(*adapter_->model(), adapter_.get(), *data_, options_);
  if (options_.group == nullptr) return;
  const auto world = world_of(options_, *adapter_);
  const auto text = dump_json(plan_);
  if (!world.agree_on(Fingerprint().add(std::as_bytes(std::span(text))).add(run_sequences_).value))
    fail(ErrorKind::mismatch, "The processes of the group were not all given the same model, data and options.");
  for (const auto& parameter : adapter_->parameters()) world.copy_from_first(parameter);
}

Trainer::Trainer(std::shared_ptr<Adapter> adapter, BatchSource data, TrainerOptions options,
                 std::vector<LossTerm> terms)
    : Trainer(std::move(adapter), std::vector{Objective{std::move(data), std::move(terms)}}, std::move(options)) {}

Trainer::Trainer(const std::shared_ptr<Adapter>& adapter, const TrainingData& data, const TrainerOptions& options,
                 std::vector<LossTerm> terms)
    : Trainer(adapter, checked_source(data, *adapter, options), options, std::move(terms)) {}

std::int64_t Trainer::planned_steps() const {
  if (!options_.minutes || losses_.empty()) return steps_;
  // Those done, and as many as fit into the time left at the pace so far.
  const auto done = static_cast<double>(losses_.size());
  const double left = std::max(0.0, *options_.minutes * 60 - seconds_);
  return static_cast<std::int64_t>(
      std::min(done + left * done / std::max(seconds_, 1e-9), static_cast<double>(steps_)));
}

/// Fills in the report's losses and tokens. Returns the number by which the gradients are still to be divided.
double Trainer::accumulate_gradients(StepReport& report) {
  const auto world = world_of(options_, *adapter_);
  std::vector<StepBatch> batches;
  for (std::int64_t pass = 0; pass < options_.grad_accum; ++pass) {
    const auto begin =
        std::ssize(losses_) * step_sequences_ + (pass * world.world_size() + world.rank()) * options_.pass_sequences();
    if (begin >= run_sequences_) break;  // The last step of the last epoch may be short.
    auto made = data_->batches(begin, std::min(begin + options_.pass_sequences(), run_sequences_));
    for (std::size_t i = 0; i < made.size(); ++i) {
      const PassOptions how{adapter_, options_.checkpoint_activations,
                            Fingerprint().add(options_.seed).add(begin).value + i};
      if (!made[i].items.empty()) batches.push_back({i, std::move(made[i]), how});
    }
  }

  const at::AutoGradMode with_gradients(true);
  adapter_->train();
  optimizer_.zero_grad();
  const double divisor = backward_step(adapter_->model(), data_->objectives(), batches, world, report);
  world.sum(optimizer_.gradient());
  for (const auto& table : optimizer_.tables()) table.mutable_grad() = world.sum_of_sparse(table.grad().coalesce());
  return divisor;
}

StepReport Trainer::step() {
  if (done()) fail(ErrorKind::usage, "All ", losses_.size(), " steps are done.");
  const Stopwatch clock;
  StepReport report{.step = std::ssize(losses_) + 1};
  const double divisor = accumulate_gradients(report);

  // The members must agree on the time, where it decides the rates and the end.
  const auto seconds = [&] {
    const auto world = world_of(options_, *adapter_);
    if (!options_.minutes) return clock.seconds();
    return world.sums({clock.seconds()}).front() / static_cast<double>(world.world_size());
  };
  auto steps = planned_steps();
  if (options_.minutes && losses_.empty())  // No step has ended yet, so this one sets the pace.
    steps = std::llround(std::clamp(*options_.minutes * 60 / seconds(), 1.0, static_cast<double>(steps)));
  const double factor = rate_factor(options_, std::ssize(losses_), steps);
  const double rate = adapter_->lora().empty() && adapter_->weights().empty() ? options_.row_rate() : options_.rate();
  report.learning_rate = rate * factor;
  report.gradient_norm = optimizer_.gradient_norm() / divisor;

  if (!std::isfinite(report.loss)) fail_not_finite("loss", report.step);
  if (!std::isfinite(report.gradient_norm)) fail_not_finite("loss's gradient", report.step);
  const double limit = options_.max_gradient_norm;
  const double scale = (limit > 0 && report.gradient_norm > limit ? limit / report.gradient_norm : 1) / divisor;
  optimizer_.step(factor, scale);

  report.seconds = seconds();
  losses_.push_back(report.loss);
  tokens_ += report.tokens;
  seconds_ += report.seconds;
  report.steps = planned_steps();
  return report;
}

double Trainer::validate(const BatchSource& held_out, const LossTerm& term) const {
  const auto world = world_of(options_, *adapter_);
  const at::NoGradGuard no_grad;
  double sum = 0;
  double count = 0;
  for (auto begin = world.rank() * options_.pass_sequences(); begin < held_out.size;
       begin += world.world_size() * options_.pass_sequences()) {
    std::vector<std::int64_t> items(std::min(options_.pass_sequences(), held_out.size - begin));
    std::iota(items.begin(), items.end(), begin);
    auto batch = held_out.batch(items);
    batch.items = std::move(items);
    const auto& model = adapter_->model();
    const PassOptions how{adapter_};
    sum += (term.sum ? term.sum({model, batch, how}) : term.sum_of_batch(model, batch, how)).item<double>();
    count += count_of(term, batch);
  }
  const auto sums = world.sums({sum, count});
  return sums[0] / sums[1];
}

void Trainer::require_finite() {
  const at::NoGradGuard no_grad;
  const auto is_finite = [](const at::Tensor& tensor) { return tensor.isfinite().all().item<bool>(); };
  const auto scores = [&](const Batch& batch) {
    return batch.items.empty() || is_finite(loss(adapter_->model(), batch, {.adapter = adapter_}));
  };
  const auto next = std::ssize(losses_) * step_sequences_;
  if (!std::ranges::all_of(adapter_->parameters(), is_finite) ||
      !std::ranges::all_of(data_->batches(next, next + 1), scores))
    fail_not_finite("loss of the updated weights", std::ssize(losses_));
}

TrainingSummary Trainer::summary() const {
  if (losses_.empty()) return {};
  const auto tenth = std::max<std::ptrdiff_t>(1, std::ssize(losses_) / 10);
  const auto mean_from = [&](auto first) {
    return std::accumulate(first, first + tenth, 0.0) / static_cast<double>(tenth);
  };
  return {std::ssize(losses_), mean_from(losses_.begin()), mean_from(losses_.end() - tenth), tokens_, seconds_};
}

}  // namespace tokengraft
