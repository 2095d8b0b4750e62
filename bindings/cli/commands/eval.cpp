#include <iomanip>

#include "tokengraft/core/error.h"
#include "tokengraft/io/prompt.h"
#include "tokengraft/train/evaluate.h"

#include "command.h"
#include "data_flags.h"
#include "model_flags.h"
#include "output_flags.h"
#include "progress_bar.h"
#include "quantize_flags.h"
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
    flags.add("--generate", &options_.generate, "Answer each reply of the chats or completions, and score the answers");
    flags.add("--steps", &options_.steps, "An answer's most tokens (default: twice its reference's, and at least 64)");
    flags.add("--batch-size", &options_.batch_size, "The most answers that are written at once (default: 64)");
    flags.add("--max-replies", &options_.max_replies, "Answer only the first so many");
    flags.add("--dims", &options_.embed.dims, "For pairs: keep the first N numbers of each vector");
    quantize_.declare(flags);
    flags.add("--choices", &choices_, "A file of the allowed answers: its lines, or its records' text");
    flags.add("--beams", &options_.beams, "Search for so many answers, and give the hit rate and nDCG among them");
    flags.add("--length-penalty", &options_.length_penalty, "With --beams, as in generate (default: 1)");
    output_.declare(flags, "With --generate: a JSON Lines file for each prompt, reference and answer", false);
    run_.declare(flags);
  }

  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    options_.output = output_.path;
    options_.write = output_.write_options();
    options_.quantize = quantize_.options(data_.files());
    if (choices_ && !options_.output.empty()) check_target(options_.output, options_.write, {*choices_});
    if (choices_) options_.choices = read_choices(*choices_);
    ProgressBar bar("eval");
    options_.on_progress = [&](double fraction, const Evaluation& so_far) {
      bar.update(fraction, so_far.tokens > 0 ? concat("loss ", std::fixed, std::setprecision(3), so_far.loss()) : "");
    };
    const auto [values, summary] =
        evaluate(model_.open(), data_.files(), options_, run_.adapter_files(), run_.typed_load_options(), run_.llopa());
    return {values, summary};
  }

 private:
  ModelFlags model_;
  DataFlags data_;
  EvaluateOptions options_;
  QuantizeFlags quantize_;
  std::optional<std::string> choices_;
  OutputFlags output_;
  RunFlags run_;
};

const Registration<Eval> eval_command("eval", "Score a model on text, chats, preferences or pairs");

}  // namespace
}  // namespace tokengraft::cli
