#include "training_bar.h"

#include <iomanip>

#include "tokengraft/core/error.h"

#include "training_results.h"

namespace tokengraft::cli {

TrainingBar::TrainingBar(TrainOptions& options) {
  if (options.trainer.rank() != 0) return;
  auto& callbacks = options.callbacks;
  callbacks.on_reading = [this](double fraction) {
    if (fraction >= 1) return clear();
    (bar_ ? *bar_ : bar_.emplace("reading")).update(fraction);
  };
  callbacks.on_start = [this](const Adapter&, const TrainingData&) { bar_.emplace("training"); };
  callbacks.on_step = [this](const StepReport& step, const TrainingSummary& so_far) {
    if (!steps_before_) steps_before_ = step.step - 1;
    if (step.eval_loss) held_out_ = concat(std::fixed, std::setprecision(3), "; held-out loss ", *step.eval_loss);
    for (const auto& [name, value] : step.eval_scores)
      held_out_ += concat(std::fixed, std::setprecision(3), ", ", in_words(name), ' ', value);
    bar_->update(static_cast<double>(step.step - *steps_before_) / static_cast<double>(step.steps - *steps_before_),
                 concat("step ", step.step, '/', step.steps, std::fixed, std::setprecision(3), ", loss ", step.loss,
                        std::setprecision(0), ", ", so_far.tokens_per_second(), " tokens/s", held_out_));
  };
}

}  // namespace tokengraft::cli
