#include "loop/step_loss.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

struct TermTotal {
  const LossTerm& term;
  std::size_t objective = 0;
  double count = 0;
  at::Tensor sum;
};

/// With each term's count over the whole group.
std::vector<TermTotal> counted_terms(const std::vector<Objective>& objectives, const std::vector<StepBatch>& batches,
                                     const Collectives& world) {
  std::vector<TermTotal> totals;
  std::vector<double> counts;
  for (std::size_t i = 0; i < objectives.size(); ++i) {
    for (const auto& term : objectives[i].terms) {
      totals.push_back({term, i, 0, at::zeros({}, at::dtype(at::kDouble).device(world.device))});
      auto& count = counts.emplace_back();
      for (const auto& step : batches) count += step.objective == i ? count_of(term, step.batch) : 0;
    }
  }
  counts = world.sums(std::move(counts));
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i].count = counts[i];
  return totals;
}

void backward_pass(const std::shared_ptr<const Decoder>& model, const StepBatch& step, double divisor,
                   std::vector<TermTotal>& totals) {
  std::optional<Pass> pass;
  at::Tensor weighted;
  for (auto& total : totals) {
    if (total.objective != step.objective || total.count == 0) continue;
    if (total.term.sum && !pass) pass.emplace(model, step.batch, step.options);
    const auto sum = total.term.sum ? total.term.sum(*pass) : total.term.sum_of_batch(model, step.batch, step.options);
    if (!sum.defined() || sum.dim() != 0)
      fail(ErrorKind::usage, "The loss term ", in_quotes(total.term.name),
           " must give a scalar: its sum over the batch.");
    total.sum += sum.detach();
    const auto part = sum * (total.term.weight * divisor / total.count);
    weighted = weighted.defined() ? weighted + part : part;
  }
  if (!weighted.defined()) return;
  if (!weighted.requires_grad()) fail(ErrorKind::usage, "No loss term depends on what the adapter trains.");
  weighted.backward();
}

}  // namespace

double count_of(const LossTerm& term, const Batch& batch) {
  const double count = term.count ? term.count(batch) : static_cast<double>(batch.label_count());
  if (!(count >= 0) || std::isinf(count))
    fail(ErrorKind::usage, "The loss term ", in_quotes(term.name), " gave a count of ", count, ".");
  return count;
}

double backward_step(const std::shared_ptr<const Decoder>& model, const std::vector<Objective>& objectives,
                     const std::vector<StepBatch>& batches, const Collectives& world, StepReport& report) {
  auto totals = counted_terms(objectives, batches, world);
  const auto first = std::ranges::find_if(totals, [](const TermTotal& total) { return total.count > 0; });
  if (first == totals.end())
    fail(ErrorKind::usage, "Step ", report.step, " has nothing to learn: no batch has a label.");

  // Terms are scaled to the first one's count, so that gradients of a mean over many labels do not underflow.
  const double divisor = first->count;
  std::vector<double> sums = {0};
  for (const auto& step : batches) {
    backward_pass(model, step, divisor, totals);
    sums[0] += static_cast<double>(step.batch.tokens.size());
  }

  std::vector<at::Tensor> on_device;
  on_device.reserve(totals.size());
  for (const auto& total : totals) on_device.push_back(total.sum);
  const auto read = at::stack(on_device).cpu();
  sums.insert(sums.end(), read.const_data_ptr<double>(), read.const_data_ptr<double>() + read.numel());
  sums = world.sums(std::move(sums));
  report.tokens = std::llround(sums[0]);
  for (std::size_t i = 0; i < totals.size(); ++i) {
    if (totals[i].count == 0) continue;
    const double mean = report.terms[totals[i].term.name] = sums[1 + i] / totals[i].count;
    report.loss += totals[i].term.weight * mean;
  }
  return divisor;
}

}  // namespace tokengraft
