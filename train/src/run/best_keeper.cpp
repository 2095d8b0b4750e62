#include "run/best_keeper.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/io/checksum.h"

#include "loop/collectives.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

constexpr const char* kFirstWeightsKey = "first_weights";
constexpr const char* kBestPrefix = "best.";

std::string checksum_of(const Adapter& adapter) {
  TensorMap tensors;
  for (const auto& tensor : adapter.trained_tensors()) tensors[tensor.name] = LazyTensor(tensor.values.detach());
  return concat(std::hex, checksum(tensors));
}

/// The steps between two scores, where the held-out data would fill `held_out` steps. Scoring a sequence takes under
/// half as long as training on it. So 20 scores, or as many as cost a fifth of the run; but 4, or as many as cost the
/// whole run again. No clock decides it, so that a run gives the same adapter each time.
double scoring_interval(double steps, double held_out) {
  return std::max(steps / 20, std::clamp(steps / 4, held_out / 2, 2 * held_out));
}

}  // namespace

BestKeeper::BestKeeper(const Task& task, const TrainingRun& run, const Trainer& trainer,
                       const std::optional<SavedRun>& saved, bool is_callers_adapter)
    : task_(task),
      run_(run),
      trainer_(trainer),
      keeps_last_(run.options.keep_last),
      first_checksum_(checksum_of(*run.adapter)) {
  const auto& options = run.options;
  if (options.eval_data) {
    held_out_ = task.read(*options.eval_data, run.base, run.model->config(), reading_of(options));
    held_out_->require_fit(*run.model, run.adapter, options.trainer.pass_sequences());
  }
  if (!saved) return;
  // Where a state does not say, all but a caller's own adapter is made as it was then.
  const auto& metadata = saved->state.metadata;
  const auto then = metadata.contains(kFirstWeightsKey) ? metadata.at(kFirstWeightsKey)
                    : is_callers_adapter                ? "unknown"
                                                        : first_checksum_;
  knows_step_zero_ = !Collectives{options.trainer.group, run.model->device()}.any(then != first_checksum_);
  first_checksum_ = then;
  if (knows_step_zero_) first_.emplace(*run.adapter);
}

void BestKeeper::at_step_zero(const std::function<void()>& look) {
  if (first_) {
    const auto lent = first_->lend_to(*run_.adapter);
    look();
  } else if (knows_step_zero_) {
    look();
  }
}

void BestKeeper::begin(const std::optional<SavedRun>& saved) {
  const auto& adapter = *run_.adapter;
  const auto done = trainer_.summary().steps;
  if (saved) history_ = ScoreHistory(saved->state);
  const auto best_step = history_.best() != nullptr ? history_.best()->step : 0;
  if (best_step > 0)
    best_ = best_step == done ? WeightCopy(adapter) : WeightCopy(adapter, saved->state.tensors, kBestPrefix);

  const auto data = held_out_ ? concat(std::hex, held_out_->store().fingerprint.value) : history_.data();
  if (!held_out_ && best_ && !keeps_last_) {
    warn(concat("The saved run was best at step ", best_step,
                ". Without its `eval_data`, the last step is written in place of the best."));
  } else if (data != history_.data()) {
    if (!history_.all().empty())
      warn("`eval_data` is not the saved run's. It chooses among that run's best step, its last, and those to come.");
    history_ = ScoreHistory(data);
    auto old_best = std::exchange(best_, std::nullopt);
    at_step_zero([&] { score(0); });
    if (!knows_step_zero_)
      warn("The adapter that this run began with has changed since, so there is no score of step 0 to compare with.");
    if (old_best && best_step < done) {
      const auto lent = old_best->lend_to(adapter);
      score(best_step);
    }
    if (done > 0) score(done);
  }
  first_.reset();
}

void BestKeeper::score(std::int64_t step) {
  ProgressBar bar("scoring");
  auto scores = task_.held_out_scores(run_, {trainer_, *held_out_, [&](double fraction) { bar.update(fraction); }})
                    .get<std::map<std::string, double>>();
  const double loss = scores.extract("loss").mapped();
  if (!history_.add({step, loss, std::move(scores)})) return;
  best_.reset();  // First, so that memory never holds two.
  best_.emplace(*run_.adapter);
}

bool BestKeeper::is_due(const StepReport& step) const {
  if (const auto every = run_.options.eval_every) return step.step % *every == 0;
  const auto since = step.step - (history_.all().empty() ? 0 : history_.all().back().step);
  const auto size = static_cast<double>(held_out_->size()) / static_cast<double>(run_.options.trainer.step_sequences());
  return static_cast<double>(since) >= scoring_interval(static_cast<double>(step.steps), size);
}

void BestKeeper::after(StepReport& step) {
  if (!held_out_ || !(trainer_.done() || is_due(step))) return;
  score(step.step);
  step.eval_loss = history_.all().back().loss;
  step.eval_scores = history_.all().back().scores;
}

void BestKeeper::finish() {
  if (const auto done = trainer_.summary().steps; held_out_ && history_.at(done) == nullptr) score(done);
}

bool BestKeeper::is_out_of_patience() const {
  return run_.options.patience && history_.without_gain() >= *run_.options.patience;
}

bool BestKeeper::fall_back_on_best() {
  keeps_last_ = false;
  const auto* first = history_.at(0);
  return held_out_ && best_ && (first == nullptr || history_.best()->loss < first->loss);
}

std::int64_t BestKeeper::chosen_step() const {
  return held_out_ && best_ && !keeps_last_ ? history_.best()->step : trainer_.summary().steps;
}

void BestKeeper::at_chosen_step(const std::function<void()>& write) {
  if (chosen_step() == trainer_.summary().steps) return write();
  const auto lent = best_->lend_to(*run_.adapter);
  write();
}

void BestKeeper::hand_over(TrainResult& result) {
  result.written_step = chosen_step();
  if (result.written_step != trainer_.summary().steps) best_->swap_with(*run_.adapter);
  best_.reset();
  if (!held_out_) return;
  if (const auto* best = history_.best()) result.best_step = best->step;
  if (const auto* first = history_.at(0)) {
    result.first_eval_loss = first->loss;
    result.first_eval_scores = first->scores;
  }
  if (const auto* written = history_.at(result.written_step)) {
    result.eval_loss = written->loss;
    result.eval_scores = written->scores;
  }
}

void BestKeeper::store(Safetensors& state) const {
  state.metadata[kFirstWeightsKey] = first_checksum_;
  history_.store(state);
  if (best_ && history_.best()->step != trainer_.summary().steps) best_->store(state.tensors, kBestPrefix);
}

std::span<const StepScores> BestKeeper::scores() const {
  return held_out_ ? std::span<const StepScores>(history_.all()) : std::span<const StepScores>();
}

}  // namespace tokengraft
