#include "tokengraft/train/train.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "data_flags.h"
#include "id_list.h"
#include "model_flags.h"
#include "output_flags.h"
#include "retention_flags.h"
#include "run_flags.h"
#include "training_progress.h"
#include "training_results.h"

namespace tokengraft::cli {
namespace {

class Train final : public Command {
  void declare(Flags& flags) override {
    auto& trainer = options_.trainer;
    model_.declare(flags);
    data_.declare(flags, "--data", "What to learn", /*required=*/false);
    flags.add("--teacher", &teacher_,
              "Learn this model's predictions, whatever its tokenizer; without --data, on its own samples");
    flags.add_list("--mix", &mix_, "Each --data's share of the tokens, as in 3,1 (default: each is read once)");
    output_.declare(flags, "The folder for the adapter or the static model, its metrics and its checkpoint", false);
    flags.add("--dry-run", &dry_run_,
              "Show the plan and what would be learned, estimate the memory, and write nothing");
    flags.add(
        "--rows", &rows_,
        "Token rows to train: all, none, or a list such as new,2,10-19 (default: the new ones that the data holds)");
    flags.add("--lora-rank", &rank_, "Train LoRA of this rank");
    flags.add("--lora-alpha", &lora_.alpha, "LoRA's scale times its rank (default: twice the rank)");
    flags.add("--lora-dropout", &lora_.dropout, "Dropout on LoRA's input");
    flags.add_list("--lora-targets", &targets_, "Comma-separated layers, as in q_proj,v_proj (default: all-linear)");
    flags.add("--rslora", &lora_.rank_stabilized, "Divide alpha by the root of the rank");
    flags.add("--dora", &lora_.dora, "Also train the length of each row of LoRA's layers (DoRA)");
    flags.add_list("--train-modules", &modules_, kModulesHelp);
    flags.add_list("--engram-layers", &engram_layers_,
                   "Train an Engram memory at these layers, counted from 0, as in 2,15");
    flags.add_list("--engram-orders", &engram_orders_, "The lengths of its n-grams (default: 2,3)");
    flags.add("--engram-heads", &engram_.heads, "Hash heads for each order (default: 8)");
    flags.add("--engram-rows", &engram_.rows, "Table rows for each head (default: the size of the vocabulary)");
    flags.add("--engram-width", &engram_.head_width, "Numbers in a row (default: the model's width over all heads)");
    flags.add("--specials", &options_.llopa.specials, "Train this many LLoPA specials a layer");
    flags.add("--steps", &trainer.steps, "Optimiser updates; the data repeats as needed");
    flags.add("--epochs", &trainer.epochs,
              "Passes over the data (default: 1, and at least 40 steps if new tokens train; 5 for a static model)");
    flags.add("--minutes", &trainer.minutes, "Time to spend in steps, instead of --steps or --epochs");
    flags.add("--batch-size", &trainer.batch_size,
              "Packed sequences in one pass (default: 4, or fewer to teach new tokens from little data; 32 pairs, or "
              "2048 for a static model)");
    flags.add("--seq-len", &options_.seq_len, "Tokens in a sequence (default: the model's context, up to 512)");
    flags.add("--max-len", &options_.max_len,
              "Cut a chat, a prompt with its answer, or a pair's text here (default: the model's context)");
    flags.add("--grad-accum", &trainer.grad_accum, "Passes in one update");
    flags.add("--chunk-tokens", &options_.chunk_tokens,
              "For pairs: tokens of a batch beyond this many run twice, to save memory; 0 takes about 1 GiB of them");
    flags.add_list("--matryoshka", &widths_, "For pairs: add the loss on vectors cut to these widths, as in 256,64");
    flags.add("--beta", &options_.beta,
              "For preferences: the higher, the nearer the model stays to its base (default: 0.1)");
    flags.add(
        "--lr", &trainer.learning_rate,
        "The peak learning rate (default: 0.0005, or 0.00005 on preferences; a static model's follows its table)");
    flags.add("--rows-lr", &trainer.row_learning_rate,
              "The same for token rows (default: --lr, or one that teaches new tokens)");
    flags.add("--modules-lr", &trainer.module_learning_rate,
              "The same for the matrices of --train-modules (default: a tenth of --lr, which norms and biases take)");
    flags.add("--engram-lr", &trainer.engram_learning_rate,
              "The same for Engram; its tables take five times it (default: 10 times --lr)");
    flags.add("--warmup", &trainer.warmup, "The share of the steps in which the rate rises");
    flags.add("--decay", &trainer.decay, "How it then falls: cosine, linear or constant");
    flags.add("--weight-decay", &trainer.weight_decay, "AdamW's, on what trains only");
    flags.add("--clip", &trainer.max_gradient_norm, "The largest gradient norm; 0 clips nothing");
    retention_.declare(flags, /*on_by_default=*/false);
    flags.add("--checkpoint-activations", &trainer.checkpoint_activations, "Run layers twice, to save memory");
    flags.add("--eval-data", &eval_data_, "Held-out data; the step with the lowest loss on it is the one written");
    flags.add("--eval-every", &options_.eval_every,
              "Score it every N steps (default: 20 times in a run, or fewer where that would take long)");
    flags.add("--patience", &options_.patience, "Stop after this many scores in a row with no gain");
    flags.add("--keep-last", &options_.keep_last, "Write the last step's adapter, and exit with 0 whatever its score");
    flags.add("--no-report", &no_report_, "Write no page beside the output");
    flags.add("--save-every", &options_.save_every, "Save a checkpoint every N steps, as well as at the end");
    flags.add("--save-minutes", &options_.save_minutes, "Also save one when this long has passed without");
    flags.add("--resume", &options_.resume, "Go on from the folder's checkpoint");
    flags.add("--allow-untrained-tokens", &options_.allow_untrained_tokens,
              "Go on although the chat template has tokens whose rows were never trained and will not train");
    flags.add("--seed", &trainer.seed, "Seeds the adapters, the order of the data and dropout");
    run_.declare(flags);
  }

  void choose_adapter() {
    if (rows_) {
      const auto rows = parse_rows(*rows_);
      if (rows.none || rows.recorded || rows.all || !rows.ids.empty())
        options_.rows = {rows.ids, rows.recorded, rows.all};
    }
    if (rank_) {
      lora_.rank = *rank_;
      if (targets_ && lower_case(*targets_) != "all-linear") lora_.targets = parse_names(*targets_);
      options_.lora = lora_;
    } else if (lora_.alpha || lora_.dropout != 0 || targets_ || lora_.rank_stabilized || lora_.dora) {
      fail(ErrorKind::usage, "The other LoRA flags need --lora-rank.",
           run_.adapter_files() ? " A LoRA in --adapter keeps its own settings, so drop them." : "");
    }
    options_.modules = parse_names(modules_);
    options_.start_from = run_.adapter_files();
  }

  void choose_engram() {
    if (!engram_layers_) {
      if (engram_orders_ || engram_.heads || engram_.rows || engram_.head_width)
        fail(ErrorKind::usage, "The sizes of an Engram memory need --engram-layers.");
      return;
    }
    engram_.layers = parse_ids(*engram_layers_, "a layer's index");
    if (engram_orders_) engram_.orders = parse_ids(*engram_orders_, "an n-gram's length");

    options_.engram = engram_;
  }

  [[nodiscard]] bool shares_work() const override { return true; }
  [[nodiscard]] bool reuses_memory() const override { return true; }

  Result run() override {
    retention_.apply(options_, data_.files());
    // First, as it chooses this process's GPU.
    if (join_group) options_.trainer.group = join_group(lower_case(run_.device));
    choose_adapter();
    choose_engram();
    options_.load = run_.typed_load_options();
    options_.llopa.lower_k = run_.llopa().lower_k;
    options_.llopa.system_prefill = run_.llopa().system_prefill;
    if (eval_data_) options_.eval_data = data_.files().beside({*eval_data_});
    if (teacher_) options_.teacher = Checkpoint::open(*teacher_);
    options_.write = output_.write_options();
    options_.writes_report = !no_report_;
    options_.matryoshka = parse_ids(widths_, "a width");
    options_.mix = parse_shares(mix_);
    const bool reports = options_.trainer.rank() == 0;
    if (dry_run_) {
      const auto preview = preview_training(model_.open(), data_.files(), options_, output_.path);
      return {json_of(preview), text_of(preview), 0, !reports};
    }
    if (output_.path.empty()) fail(ErrorKind::usage, "--output is required, unless this is a --dry-run.");
    TrainingProgress progress(options_);
    const auto result = train(model_.open(), data_.files(), output_.path, options_);
    if (!result.stopped) progress.finish();

    const auto ending = result.stopped ? "Stopped early. Add --resume to the same command to go on.\n" : "";
    const auto page = result.report_file.empty() ? "" : ", and its report to " + printable(result.report_file.string());
    // torchrun kills the others when one process fails, so only the one that prints may fail.
    const bool fails = reports && result.got_worse() && !options_.keep_last;
    return {json_of(result), concat(text_of(result), "Wrote ", printable(output_.path), page, ".\n", ending),
            result.stopped ? TrainingProgress::stop_code()
            : fails        ? 1
                           : 0,
            !reports};
  }

  ModelFlags model_;
  RetentionFlags retention_;
  DataFlags data_;
  std::optional<std::string> teacher_;
  std::string mix_;
  std::string widths_;
  bool dry_run_ = false;
  bool no_report_ = false;
  OutputFlags output_;
  std::optional<std::string> rows_;
  std::optional<std::int64_t> rank_;
  std::optional<std::string> targets_;
  Lora lora_;
  std::string modules_;
  std::optional<std::string> engram_layers_;
  std::optional<std::string> engram_orders_;
  EngramRecipe engram_;
  std::optional<std::string> eval_data_;
  RunFlags run_;
  TrainOptions options_;
};

const Registration<Train> train_command("train", "Train token rows, LoRA, Engram and specials on a frozen model");

}  // namespace
}  // namespace tokengraft::cli
