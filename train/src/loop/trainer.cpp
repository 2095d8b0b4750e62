#include "tokengraft/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

#include "loop/fingerprint.h"
#include "loop/members.h"
#include "loop/stopwatch.h"

namespace tokengraft {
namespace {

constexpr double kTableRateFactor = 5;
constexpr std::int64_t kMaxPassTokens = 1 << 20;

Members members_of(const TrainerOptions& options, const Adapter& adapter) {
  return {options.group, adapter.model()->device()};
}

SparseAdam table_optimizer_for(const Adapter& adapter, const TrainerOptions& options) {
  std::vector<at::Tensor> tables;
  for (auto [layer, engram] : adapter.engrams()) tables.push_back(engram->train_table());
  return {std::move(tables), kTableRateFactor * options.engram_rate(), options.adamw};
}

AdamW optimizer_for(const Adapter& adapter, const TrainerOptions& options) {
  options.validate();
  ParameterGroup table{{}, options.row_rate(), options.weight_decay};
  ParameterGroup head{{}, options.head_rate(), options.weight_decay};
  ParameterGroup rest{{}, options.rate(), options.weight_decay};
  ParameterGroup engram{{}, options.engram_rate(), options.weight_decay};
  for (const auto& named : adapter.named_parameters()) {
    const auto& parameter = named.value();
    if (named.key().starts_with("engram")) {
      if (!named.key().ends_with(".table")) engram.parameters.push_back(parameter);
      continue;
    }
    const auto holds = [&](const std::optional<TrainedRows>& some) { return some && some->values.is_same(parameter); };
    (holds(adapter.table_rows()) ? table : holds(adapter.head_rows()) ? head : rest).parameters.push_back(parameter);
  }
  return AdamW({table, head, rest, engram}, options.adamw);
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
  fail(ErrorKind::limit, "The ", what, " is not finite at step ", step,
       ", so training stops; any checkpoint saved before is kept. Try a lower --lr.");
}

}  // namespace

struct Trainer::Totals {
  double nats = 0;
  double labels = 0;
  double tokens = 0;

  void add(const Batch& batch, const at::Tensor& summed_loss) {
    nats += summed_loss.item<double>();
    labels += static_cast<double>(batch.label_count());
    tokens += static_cast<double>(batch.tokens.size());
  }

  [[nodiscard]] Totals over(const Members& members) const {
    const auto sums = members.sums({nats, labels, tokens});
    return {sums[0], sums[1], sums[2]};
  }
};

Trainer::Trainer(std::shared_ptr<Adapter> adapter, TrainingData data, TrainerOptions options)
    : adapter_(std::move(adapter)),
      data_(std::move(data)),
      options_(std::move(options)),
      table_optimizer_(table_optimizer_for(*adapter_, options_)),
      optimizer_(optimizer_for(*adapter_, options_)) {
  if (adapter_->model()->llopa) data_.require_turns();
  if (options_.pass_sequences() * data_.seq_len() > kMaxPassTokens) {
    fail(ErrorKind::limit, "--batch-size times --seq-len is over the limit of ", kMaxPassTokens,
         " tokens in one pass. --grad-accum gives the same update in less memory.");
  }
  const auto members = members_of(options_, *adapter_);
  const auto text = dump_json(settings());
  if (!members.agree_on(Fingerprint().add(std::as_bytes(std::span(text))).add(run_sequences_).value))
    fail(ErrorKind::mismatch, "The processes of the group were not all given the same model, data and options.");
  for (const auto& parameter : adapter_->parameters()) members.copy_from_first(parameter);
}

std::int64_t Trainer::planned_steps() const {
  if (!options_.minutes || losses_.empty()) return steps_;
  // Those done, and as many as fit into the time left at the pace so far.
  const auto done = static_cast<double>(losses_.size());
  const double left = std::max(0.0, *options_.minutes * 60 - seconds_);
  return static_cast<std::int64_t>(
      std::min(done + left * done / std::max(seconds_, 1e-9), static_cast<double>(steps_)));
}

std::int64_t Trainer::sequence_at(std::int64_t position) {
  if (const auto epoch = position / data_.size(); epoch != epoch_) order_ = data_.order(epoch_ = epoch);
  return order_[position % data_.size()];
}

Trainer::Totals Trainer::accumulate_gradients() {
  const auto members = members_of(options_, *adapter_);
  const at::AutoGradMode with_gradients(true);
  adapter_->train();
  optimizer_.zero_grad();
  table_optimizer_.zero_grad();
  Totals totals;
  for (std::int64_t pass = 0; pass < options_.grad_accum; ++pass) {
    const auto begin =
        std::ssize(losses_) * step_sequences_ + (pass * members.size() + members.rank()) * options_.pass_sequences();
    std::vector<std::int64_t> sequences;
    for (auto i = begin; i < std::min(begin + options_.pass_sequences(), run_sequences_); ++i)
      sequences.push_back(sequence_at(i));
    if (sequences.empty()) break;  // The last step of the last epoch may be short.
    const auto batch = data_.batch(sequences);
    const auto sum = loss(adapter_->model(), batch,
                          {.reduction = Reduction::sum,
                           .checkpoint_activations = options_.checkpoint_activations,
                           .dropout_seed = Fingerprint().add(options_.seed).add(begin).value});
    sum.backward();
    totals.add(batch, sum);
  }
  members.sum(optimizer_.gradient());
  table_optimizer_.coalesce();
  for (const auto& table : table_optimizer_.tables()) table.mutable_grad() = members.sum_of_sparse(table.grad());
  return totals.over(members);
}

StepReport Trainer::step() {
  if (done()) fail(ErrorKind::usage, "All ", losses_.size(), " steps are done.");
  const Stopwatch clock;
  const auto totals = accumulate_gradients();
  // Losses are summed, and divided once by the labels of all passes, so the split into passes changes nothing.
  const auto& gradient = optimizer_.gradient();
  const double factor = rate_factor(options_, std::ssize(losses_), planned_steps());
  const double rate = adapter_->lora().empty() ? options_.row_rate() : options_.rate();
  const double squared_norm = gradient.dot(gradient).item<double>() + table_optimizer_.squared_gradient_norm();
  StepReport report{.step = std::ssize(losses_) + 1,
                    .loss = totals.nats / totals.labels,
                    .learning_rate = rate * factor,
                    .gradient_norm = std::sqrt(squared_norm) / totals.labels,
                    .tokens = std::llround(totals.tokens)};
  if (!std::isfinite(report.loss)) fail_not_finite("loss", report.step);
  if (!std::isfinite(report.gradient_norm)) fail_not_finite("loss's gradient", report.step);
  const double limit = options_.max_gradient_norm;
  const double scale = (limit > 0 && report.gradient_norm > limit ? limit / report.gradient_norm : 1) / totals.labels;
  gradient.mul_(scale);
  optimizer_.step(factor);
  table_optimizer_.step(factor, scale);

  report.seconds = clock.seconds();
  if (options_.minutes) {  // The members must agree on when the time is up.
    const auto members = members_of(options_, *adapter_);
    report.seconds = members.sums({report.seconds}).front() / static_cast<double>(members.size());
  }
  losses_.push_back(report.loss);
  tokens_ += report.tokens;
  seconds_ += report.seconds;
  report.steps = planned_steps();
  return report;
}

double Trainer::validate(const TrainingData& held_out) const {
  const auto members = members_of(options_, *adapter_);
  const at::NoGradGuard no_grad;
  Totals totals;
  for (auto begin = members.rank() * options_.pass_sequences(); begin < held_out.size();
       begin += members.size() * options_.pass_sequences()) {
    std::vector<std::int64_t> sequences(std::min(options_.pass_sequences(), held_out.size() - begin));
    std::iota(sequences.begin(), sequences.end(), begin);
    const auto batch = held_out.batch(sequences);
    totals.add(batch, loss(adapter_->model(), batch, {.reduction = Reduction::sum}));
  }
  totals = totals.over(members);
  return totals.nats / totals.labels;
}

void Trainer::require_finite() {
  const at::NoGradGuard no_grad;
  const auto is_finite = [](const at::Tensor& tensor) { return tensor.isfinite().all().item<bool>(); };
  const std::vector next = {sequence_at(std::ssize(losses_) * step_sequences_)};
  if (!std::ranges::all_of(adapter_->parameters(), is_finite) || !is_finite(loss(adapter_->model(), data_.batch(next))))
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
