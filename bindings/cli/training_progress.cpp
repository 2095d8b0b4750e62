#include "training_progress.h"

#include <array>
#include <atomic>
#include <csignal>
#include <iomanip>
#include <mutex>
#include <utility>

#include "tokengraft/core/error.h"

#include "command.h"

namespace tokengraft::cli {
namespace {

constexpr std::array kStops = {SIGINT, SIGTERM};

/// A signal handler can reach nothing but a global. Under Python, several runs may share it.
std::atomic<int> stop_signal = 0;
std::mutex handlers_mutex;
int catching_runs = 0;
std::array<struct sigaction, kStops.size()> earlier_handlers;

void catch_stops() {
  const std::scoped_lock lock(handlers_mutex);
  if (catching_runs++ > 0) return;
  stop_signal = 0;
  struct sigaction action{};
  action.sa_handler = [](int number) { stop_signal = number; };
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kStops.size(); ++i) ::sigaction(kStops[i], &action, &earlier_handlers[i]);
}

void release_stops() {
  const std::scoped_lock lock(handlers_mutex);
  if (--catching_runs > 0) return;
  for (std::size_t i = 0; i < kStops.size(); ++i) ::sigaction(kStops[i], &earlier_handlers[i], nullptr);
}

}  // namespace

TrainingProgress::TrainingProgress(TrainOptions& options, bool shows_bar) {
  options.callbacks.on_start = [this, shows_bar](const Adapter&, const TrainingData&) {
    if (shows_bar) bar_.emplace("train");
    if (!std::exchange(catches_stops_, true)) catch_stops();  // Until now there was nothing to save.
  };
  options.callbacks.should_stop = [] { return stop_signal != 0; };
  if (!shows_bar) return;
  options.callbacks.on_reading = [this](double fraction) { (bar_ ? *bar_ : bar_.emplace("reading")).update(fraction); };
  options.callbacks.on_step = [this](const StepReport& step, const TrainingSummary& so_far) {
    if (!steps_before_) steps_before_ = step.step - 1;
    bar_->update(static_cast<double>(step.step - *steps_before_) / static_cast<double>(step.steps - *steps_before_),
                 concat(step.step, '/', step.steps, std::fixed, std::setprecision(3), " loss ", step.loss,
                        std::setprecision(0), ", ", so_far.tokens_per_second(), " tokens/s"));
  };
}

TrainingProgress::~TrainingProgress() {
  if (catches_stops_) release_stops();
}

void TrainingProgress::finish() {
  bar_.reset();
  if (!std::exchange(catches_stops_, false)) return;
  release_stops();
  if (stop_signal != 0) std::raise(stop_signal);
}

// A member of a group may be stopped by another's signal.
int TrainingProgress::stop_code() { return kSignalled + (stop_signal != 0 ? stop_signal.load() : SIGINT); }

}  // namespace tokengraft::cli
