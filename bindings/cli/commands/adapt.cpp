#include "tokengraft/train/adapt.h"

#include <iomanip>
#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/doctor.h"

#include "data_flags.h"
#include "model_flags.h"
#include "output_flags.h"
#include "retention_flags.h"
#include "run_flags.h"
#include "training_progress.h"
#include "training_results.h"

namespace tokengraft::cli {
namespace {

std::string table_of(const AdaptResult& result) {
  const auto bits = [](std::optional<double> value) {
    return value ? concat(std::fixed, std::setprecision(3), *value) : "none";
  };
  const auto line = [&](const char* name, const HeldOutScore& score, const std::string& kept) {
    return concat(std::left, std::setw(12), name, std::right, std::fixed, std::setprecision(2), std::setw(17),
                  score.tokens_per_word, std::setw(15), bits(score.cosine ? score.cosine : score.bits_per_byte),
                  kept.empty() ? "" : concat(std::setw(14), kept), '\n');
  };
  if (!result.effects) {
    return concat("On ", result.held_out_bytes, " bytes of held-out lines, with the mean cosine to the old vectors:\n",
                  "              Tokens per word         Cosine\n", line("Before", result.before, ""),
                  line("Untrained", result.untrained, ""), line("After", *result.after, ""));
  }
  const auto& effects = *result.effects;
  return concat("On ", result.held_out_bytes, " bytes of held-out text, and on kept text that did not train:\n",
                "              Tokens per word  Bits per byte  On kept text\n",
                line("Before", result.before, bits(effects.kept_before)), line("Untrained", result.untrained, ""),
                line("After", *result.after, bits(effects.kept_after)), "It writes ", std::fixed, std::setprecision(1),
                effects.writing_speedup, " times as many characters a second in the new language.\n");
}

class Adapt final : public Command {
  void declare(Flags& flags) override {
    auto& training = options_.training;
    auto& trainer = training.trainer;
    model_.declare(flags);
    corpus_.declare(flags, "--corpus", "The new language or domain");
    output_.declare(flags, "The model folder to write. The work is kept beside it, in OUT.run");
    flags.add("--count", &options_.extend.count, "How many tokens to add");
    flags.add("--minutes", &trainer.minutes, "The time for the whole run");
    flags.add("--steps", &trainer.steps, "Optimiser updates, instead of --minutes");
    flags.add("--resume", &training.resume, "Go on from OUT.run; with a larger budget, train longer");
    flags.add("--eval-data", &eval_data_, "Text to judge by (default: the end of the corpus, which is held out)");
    flags.add("--script", &options_.extend.scripts, "Learn only tokens in this Unicode script, such as Greek; repeats");
    flags.add("--multiple-of", &options_.extend.multiple_of, "Pad the table to a multiple of this");
    flags.add("--init", &options_.extend.init.method, "How new rows start, as in extend");
    flags.add("--donor", &donor_, "For --init omp: a model that has the new tokens");
    retention_.declare(flags, /*on_by_default=*/true);
    flags.add("--prune", &options_.prune, "Drop the tokens that neither the corpus nor the kept text uses");
    flags.add("--lora-rank", &rank_,
              "LoRA's rank; 0 trains the new rows alone (default: 32, or 0 for an embedding model)");
    flags.add("--lr", &trainer.learning_rate, "LoRA's peak learning rate (default: 0.0037 of the weights' spread)");
    flags.add("--rows-lr", &trainer.row_learning_rate,
              "That of the new rows (default: up to 0.07 of the table's spread)");
    flags.add("--batch-size", &trainer.batch_size,
              "Sequences in one pass (default: 2, or 8 lines for an embedding model)");
    flags.add("--seq-len", &training.seq_len, "Tokens in a sequence (default: the model's context, up to 128)");
    flags.add("--grad-accum", &trainer.grad_accum, "Passes in one update");
    flags.add("--checkpoint-activations", &trainer.checkpoint_activations, "Run layers twice, to save memory");
    flags.add("--allow-untrained-tokens", &training.allow_untrained_tokens, "As in train");
    flags.add("--save-every", &training.save_every, "Save a checkpoint every N steps");
    flags.add("--save-minutes", &training.save_minutes, "Also save one when this long has passed without");
    flags.add("--text", &options_.sample, "The sentence that the report tokenizes (default: one that is held out)");
    flags.add("--dtype", &dtype_,
              "The type to compute in: f32, bf16 or int8 (default: the fastest, but the CPU scores in f32)");
    flags.add("--stored-dtype", &stored_dtype_, "Store the result as bf16, f16 or f32 (default: as merge chooses)");
    flags.add("--weights", &weights_, kWeightsHelp);
    flags.add("--device", &device_, kDeviceHelp);
    flags.add("--ops", &ops_, kOpsHelp);
    flags.add("--seed", &trainer.seed, "Seeds the new rows, LoRA and the order of the data");
  }

  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    auto& training = options_.training;
    retention_.apply(training, corpus_.files());
    if (donor_) options_.extend.init.donor = Checkpoint::open(*donor_);
    if (rank_) training.lora = Lora{.rank = *rank_};
    if (eval_data_) training.eval_data = corpus_.files().beside({*eval_data_});
    if (stored_dtype_) options_.stored_dtype = parse_float_dtype(*stored_dtype_);
    training.load = {.device = parse_device(device_), .ops = parse_ops(ops_)};
    if (weights_) training.load.weights = parse_weights(*weights_);
    training.load.set_dtype(dtype_);
    training.write = output_.write_options();
    TrainingProgress progress(training);
    options_.on_stage = [&](const std::string& stage) {
      progress.finish();
      std::cerr << stage << "...\n";
    };
    const auto result = adapt(model_.open(), corpus_.files(), output_.path, options_);

    const auto& run = result.training.summary;
    if (!result.after) {
      return {json_of(result), concat("Stopped at step ", run.steps, ". Add --resume to the same command to go on.\n"),
              TrainingProgress::stop_code()};
    }
    return {
        json_of(result),
        concat("Added ", result.added.size(), " tokens, and trained on ", run.tokens, " in ", run.steps, " steps.\n",
               table_of(result), result.got_worse() ? "The model got worse at the new language.\n" : "",
               "doctor: ", has_error(result.findings) ? '\n' + text_of(result.findings) : "no errors.\n", "Wrote ",
               printable(output_.path), ", and its report to ", printable(result.report_file.string()), ". Delete ",
               printable(result.run_folder.string()), " unless you will train longer.\n"),
        result.got_worse() ? 1 : 0};
  }

  ModelFlags model_;
  RetentionFlags retention_;
  DataFlags corpus_;
  OutputFlags output_;
  std::optional<std::string> eval_data_;
  std::optional<std::int64_t> rank_;
  std::optional<std::string> donor_;
  std::optional<std::string> stored_dtype_;
  std::optional<std::string> weights_;
  std::string dtype_ = "auto";
  std::string device_ = "cpu";
  std::string ops_ = "tuned";
  AdaptOptions options_;
};

const Registration<Adapt> adapt_command("adapt", "Teach a model a language: extend, train, merge and check in one run");

}  // namespace
}  // namespace tokengraft::cli
