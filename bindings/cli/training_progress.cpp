#include "training_progress.h"

#include <atomic>
#include <csignal>
#include <iomanip>

#include "tokengraft/core/error.h"

namespace tokengraft::cli {
namespace {

/// A signal handler can reach nothing but a global.
std::atomic<int> stop_signal = 0;

void handle_stops(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, handler);
}

}  // namespace

TrainingProgress::TrainingProgress(TrainOptions& options) {
  options.data.on_progress = [this](double fraction) { (bar_ ? *bar_ : bar_.emplace("reading")).update(fraction); };
  options.callbacks.on_start = [this](const Adapter&, const TrainingData&) {
    bar_.emplace("train");
    handle_stops([](int number) { stop_signal = number; });  // Until now there was nothing to save.
  };
  options.callbacks.on_step = [this](const StepReport& step, const TrainingSummary& so_far) {
    if (!steps_before_) steps_before_ = step.step - 1;
    bar_->update(static_cast<double>(step.step - *steps_before_) / static_cast<double>(step.steps - *steps_before_),
                 concat(step.step, '/', step.steps, std::fixed, std::setprecision(3), " loss ", step.loss,
                        std::setprecision(0), ", ", so_far.tokens_per_second(), " tokens/s"));
  };
  options.callbacks.should_stop = [] { return stop_signal != 0; };
}

void TrainingProgress::finish() {
  bar_.reset();
  handle_stops(SIG_DFL);
}

int TrainingProgress::stop_code() { return 128 + stop_signal; }

}  // namespace tokengraft::cli
