#include "training_progress.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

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

TrainingProgress::TrainingProgress(TrainOptions& options) : bar_(options) {
  options.callbacks.on_start = [this, show = options.callbacks.on_start](const Adapter& adapter,
                                                                         const TrainingData& data) {
    if (show) show(adapter, data);
    if (!std::exchange(catches_stops_, true)) catch_stops();  // Until now there was nothing to save.
  };
  options.callbacks.should_stop = [] { return stop_signal != 0; };
}

TrainingProgress::~TrainingProgress() {
  if (catches_stops_) release_stops();
}

void TrainingProgress::finish() {
  bar_.clear();
  if (!std::exchange(catches_stops_, false)) return;
  release_stops();
  if (stop_signal != 0) std::raise(stop_signal);
}

// A member of a group may be stopped by another's signal.
int TrainingProgress::stop_code() { return kSignalled + (stop_signal != 0 ? stop_signal.load() : SIGINT); }

}  // namespace tokengraft::cli
