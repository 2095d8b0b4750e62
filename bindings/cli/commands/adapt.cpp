#include "tokengraft/train/adapt.h"

#include <iomanip>
#include <iostream>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/doctor.h"

#include "data_flags.h"
#include "id_list.h"
#include "model_flags.h"
#include "output_flags.h"
#include "retention_flags.h"
#include "run_flags.h"
#include "tokenizer_donor.h"
#include "training_progress.h"
#include "training_results.h"
#include "written_results.h"

namespace tokengraft::cli {
namespace {

std::string cell(std::optional<double> value, int decimals = 3) {
  return value ? concat(std::fixed, std::setprecision(decimals), *value) : "none";
}

/// The name comes last, since a file's may have any length.
std::string table_row(const std::string& before, const std::string& after, const std::string& name) {
  return concat(std::setw(8), before, std::setw(8), after, name.empty() ? "" : "  ", name, '\n');
}

std::string table_of(const AdaptResult& result) {
  const auto figure = [](const HeldOutScore& score) { return cell(score.cosine ? score.cosine : score.bits_per_byte); };
  auto texts = result.others;
  if (texts.empty()) texts.push_back({.before = result.before, .after = *result.after});
  std::string tokens;
  std::string found;
  std::string scores;
  for (const auto& [file, before, after] : texts) {
    const auto name = !file.empty()              ? printable(file.string())
                      : result.judged_on_samples ? "the teacher's samples"
                                                 : "the end of the corpus";
    const auto untrained =
        scores.empty() ? concat(" (", figure(result.untrained), " with the new tokens untrained)") : "";
    tokens += table_row(cell(before.tokens_per_word, 2), cell(after.tokens_per_word, 2), name);
    if (after.found) {
      found += table_row(cell(before.found), cell(after.found), concat(name, " (among ", after.sources, " sources)"));
      scores += table_row(figure(before), figure(after), concat("the translations in ", name, ", to their sources'"));
      scores += table_row(cell(1), cell(after.source_cosine), "the sources in " + name);
    } else {
      scores += table_row(figure(before), figure(after), name + untrained);
    }
  }
  if (!found.empty()) found.insert(0, "Share of translations that find their source\n");
  std::string speed;
  if (const auto& effects = result.effects) {
    scores +=
        table_row(cell(effects->copying_before), cell(effects->copying_after), "copying a line that it has just read");
    scores += table_row(cell(effects->kept_before), cell(effects->kept_after), "kept text that did not train");
    speed = concat("It writes ", cell(effects->writing_speedup, 1), " times as many characters a second",
                   result.transplanted ? ".\n" : " in the new language.\n");
  }
  if (const auto& rate = result.acceptance) {
    scores +=
        "Share of the target's tokens that it guesses\n" +
        table_row(cell(rate->before), cell(rate->after), "in its greedy answers (Before is the untrained transplant)");
  }
  return concat(table_row("Before", "After", ""), "Tokens per word\n", tokens, found,
                result.effects ? "Bits per byte, where lower is better\n" : "Mean cosine to the old vectors\n", scores,
                speed, result.caveat(),
                result.others.empty() ? " Score those with 'eval', or give a new run --eval-data for each.\n" : "\n");
}

class Adapt final : public Command {
  void declare(Flags& flags) override {
    auto& training = options_.training;
    auto& trainer = training.trainer;
    model_.declare(flags);
    corpus_.declare(flags, "--corpus", "The new language or domain; for an embedding model, also translations",
                    /*required=*/false);
    flags.add("--tokenizer", &tokenizer_,
              "Take this model's tokenizer instead of learning tokens; --corpus is then optional");
    flags.add("--draft", &options_.draft, "With --tokenizer: make a draft for that model, and learn from it");
    output_.declare(flags, "The model folder to write, or OUT.gguf. The work is kept beside it, in OUT.run");
    flags.add("--count", &count_,
              "How many tokens to add (default: 2000; for an embedding model, what it can be taught)");
    flags.add("--minutes", &trainer.minutes, "The time for the whole run");
    flags.add("--steps", &trainer.steps, "Optimiser updates, instead of --minutes");
    flags.add("--resume", &training.resume, "Go on from OUT.run; with a larger budget, train longer");
    flags.add("--eval-data", &eval_data_,
              "Text to judge by; repeats, and the first decides (default: the end of the corpus)");
    flags.add("--script", &options_.extend.scripts, "Learn only tokens in this Unicode script, such as Greek; repeats");
    flags.add("--join-marks", &options_.extend.join_marks, "Let tokens cross combining marks, as in extend");
    flags.add("--multiple-of", &options_.extend.multiple_of, "Pad the table to a multiple of this");
    flags.add("--init", &options_.extend.init.method, "How new rows start, as in extend");
    flags.add("--donor", &donor_, "For --init omp or linear: a model that has the new tokens");
    retention_.declare(flags, /*on_by_default=*/true);
    flags.add("--prune", &options_.prune, "Drop the tokens that neither the corpus nor the kept text uses");
    flags.add("--lora-rank", &rank_,
              "LoRA's rank; 0 trains the new rows alone (default: 32, or 0 for an embedding model)");
    flags.add_list("--train-modules", &modules_, kModulesHelp);
    flags.add("--lr", &trainer.learning_rate, "LoRA's peak learning rate (default: by the weights' spread)");
    flags.add("--rows-lr", &trainer.row_learning_rate,
              "That of the new rows (default: up to 0.07 of the table's spread)");
    flags.add("--batch-size", &trainer.batch_size,
              "Sequences in one pass (default: 2; for an embedding model, 8 lines or 16 translations)");
    flags.add("--seq-len", &training.seq_len, "Tokens in a sequence (default: the model's context, up to 128)");
    flags.add("--grad-accum", &trainer.grad_accum, "Passes in one update");
    flags.add("--checkpoint-activations", &trainer.checkpoint_activations, "Run layers twice, to save memory");
    flags.add("--allow-untrained-tokens", &training.allow_untrained_tokens, "As in train");
    flags.add("--save-every", &training.save_every, "Save a checkpoint every N steps");
    flags.add("--save-minutes", &training.save_minutes, "Also save one when this long has passed without");
    flags.add("--text", &options_.sample, "The sentence that the report tokenizes (default: one that is held out)");
    flags.add("--dtype", &dtype_,
              "The type to compute in: f32, bf16 or int8 (default: the fastest, but the CPU scores in f32)");
    flags.add("--stored-dtype", &stored_dtype_,
              "Store the result as bf16, f16 or f32, or for GGUF as in convert (default: as merge chooses)");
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
    if (tokenizer_)
      open_tokenizer_donor(options_, [&](bool weights) { return Checkpoint::open(*tokenizer_, {.weights = weights}); });
    if (rank_) training.lora = Lora{.rank = *rank_};
    training.modules = parse_names(modules_);
    if (count_) options_.extend.count = *count_;
    if (!eval_data_.empty())
      training.eval_data =
          corpus_.files().beside(std::vector<std::filesystem::path>(eval_data_.begin(), eval_data_.end()));
    if (stored_dtype_) set_dtype(options_.stored_dtype, options_.quantization, *stored_dtype_);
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
    return {json_of(result),
            concat("Added ", result.added.size(), " tokens, and trained on ", run.tokens, " tokens of text in ",
                   run.steps, run.steps == 1 ? " step.\n" : " steps.\n", table_of(result),
                   !result.got_worse()   ? ""
                   : result.transplanted ? "Training made the model worse.\n"
                                         : "The model got worse at the new language.\n",
                   "doctor: ", has_error(result.findings) ? '\n' + text_of(result.findings) : "no errors.\n", "Wrote ",
                   printable(output_.path), ", and its report to ", printable(result.report_file.string()), ". Delete ",
                   printable(result.run_folder.string()), " unless you will train longer.\n"),
            result.got_worse() ? 1 : 0};
  }

  ModelFlags model_;
  RetentionFlags retention_;
  DataFlags corpus_;
  OutputFlags output_;
  std::vector<std::string> eval_data_;
  std::optional<std::int64_t> count_;
  std::optional<std::int64_t> rank_;
  std::string modules_;
  std::optional<std::string> donor_;
  std::optional<std::string> tokenizer_;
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
