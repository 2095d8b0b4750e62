#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/train/evaluate.h"

#include "command.h"
#include "data_flags.h"
#include "model_flags.h"
#include "progress_bar.h"
#include "run_flags.h"

namespace tokengraft::cli {
namespace {

class Eval final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    data_.declare(flags, "--data", "What to score");
    flags.add("--seq-len", &options_.seq_len, "Tokens in a window (default: the model's context, up to 2048)");
    flags.add("--beta", &options_.beta, "For the loss on preferences, as in train (default: 0.1)");
    run_.declare(flags);
  }

  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    const auto model = run_.open(model_.open());
    ProgressBar bar("eval");
    options_.on_progress = [&](double fraction, const Evaluation& so_far) {
      bar.update(fraction, concat("loss ", std::fixed, std::setprecision(3), so_far.loss()));
    };
    const auto [values, summary] = evaluate(model, data_.files(), options_);
    return {values, summary};
  }

 private:
  ModelFlags model_;
  DataFlags data_;
  EvaluateOptions options_;
  RunFlags run_;
};

const Registration<Eval> eval_command("eval", "Score a model on a text, in bits per byte");

}  // namespace
}  // namespace tokengraft::cli
