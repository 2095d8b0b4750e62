#include <algorithm>

#include "tokengraft/core/error.h"

#include "loop/collectives.h"
#include "loop/plan.h"
#include "migrations/training_state.h"
#include "run/run_folder.h"

namespace tokengraft {

SavedRun::SavedRun(Safetensors saved) : state(std::move(saved)), plan(stored_plan(state)) {}

TrainOptions SavedRun::filled(TrainOptions options) const try {
  const auto take = [&]<class Value>(const char* key, std::optional<Value>& option) {
    if (!option && plan.contains(key)) option = plan[key].get<Value>();
  };
  auto& trainer = options.trainer;
  take("learning_rate", trainer.learning_rate);
  take("row_learning_rate", trainer.row_learning_rate);
  take("head_learning_rate", trainer.head_learning_rate);
  take("engram_learning_rate", trainer.engram_learning_rate);
  take("module_learning_rate", trainer.module_learning_rate);
  take("seq_len", options.seq_len);
  take("beta", options.beta);
  if (options.matryoshka.empty()) options.matryoshka = plan.value("matryoshka", options.matryoshka);
  if (!trainer.steps && !trainer.epochs && !trainer.minutes) {
    take("epochs", trainer.epochs);
    take("minutes", trainer.minutes);
    if (!trainer.epochs) take("steps", trainer.steps);
  }
  const auto passes = trainer.grad_accum * Collectives{trainer.group}.world_size();
  if (!trainer.batch_size)
    trainer.batch_size = std::max<std::int64_t>(1, plan.at("step_sequences").get<std::int64_t>() / passes);
  const auto adamw = plan.at("adamw").get<std::array<double, 3>>();
  if (!trainer.adamw) trainer.adamw = {adamw[0], adamw[1], adamw[2]};
  if (!options.ngram_guide) options.ngram_guide = options.terms.empty() && plan.at("terms").contains("ngram_guided");
  if (!options.drills) options.drills = plan.value("drills", 0.0);
  const auto shares = plan.value("shares", Json::object());  // Of the further objectives, by the names of their terms.
  // Text to keep that the run did not have is refused, not ignored.
  if (!options.retain && (shares.contains("retention") || !options.keep))
    options.retain = shares.value("retention", 0.0);
  if (const auto& name = plan.at("dtype"); options.load.dtype.is_automatic())
    options.load.dtype = name == "I8" ? Precision::int8() : Precision(name == "BF16" ? at::kBFloat16 : at::kFloat);
  // `weights=none` overrules the rounding that the adapter to start from records.
  if (options.start_from && plan.at("weights") == "none") options.start_from->record.weights = Quantization::none;
  options.validate();
  return options;
} catch (const Json::exception& error) {
  fail(ErrorKind::damaged, kStateName, " is damaged: ", printable(error.what()), ".");
}

}  // namespace tokengraft
