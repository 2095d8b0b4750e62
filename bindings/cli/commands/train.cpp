#include "tokengraft/train/train.h"

#include <algorithm>
#include <iomanip>
#include <iterator>
#include <sstream>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "id_list.h"
#include "model_flags.h"
#include "output_flags.h"
#include "run_flags.h"
#include "training_progress.h"

namespace tokengraft::cli {
namespace {

std::vector<std::string> names_in(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  return {std::istream_iterator<std::string>(words), {}};
}

class Train final : public Command {
  void declare(Flags& flags) override {
    auto& trainer = options_.trainer;
    model_.declare(flags);
    flags.require("--data", &data_, "Plain text, or JSON Lines in a .jsonl file");
    output_.declare(flags, "The folder for the adapter, its metrics and its checkpoint");
    flags.add("--rows", &rows_, "Token rows to train: all, or a list of ids and new (those that edits added)");
    flags.add("--lora-rank", &rank_, "Train LoRA of this rank");
    flags.add("--lora-alpha", &lora_.alpha, "LoRA's scale times its rank (default: twice the rank)");
    flags.add("--lora-dropout", &lora_.dropout, "Dropout on LoRA's input");
    flags.add("--lora-targets", &targets_, "Comma-separated layers, as in q_proj,v_proj (default: all-linear)");
    flags.add("--rslora", &lora_.rank_stabilized, "Divide alpha by the root of the rank");
    flags.add("--engram-layers", &engram_layers_, "Train an Engram memory at these layers, counted from 0, as in 2,15");
    flags.add("--engram-orders", &engram_orders_, "The lengths of its n-grams (default: 2,3)");
    flags.add("--engram-heads", &engram_.heads, "Hash heads for each order (default: 8)");
    flags.add("--engram-rows", &engram_.rows, "Table rows for each head (default: the size of the vocabulary)");
    flags.add("--engram-width", &engram_.head_width, "Numbers in a row (default: the model's width over all heads)");
    flags.add("--specials", &options_.specials, "Train this many LLoPA specials a layer");
    flags.add("--steps", &trainer.steps, "Optimiser updates; the data repeats as needed");
    flags.add("--epochs", &trainer.epochs, "Passes over the data (default: 1)");
    flags.add("--minutes", &trainer.minutes, "Time to spend in steps, instead of --steps or --epochs");
    flags.add("--batch-size", &trainer.batch_size, "Packed sequences in one pass");
    flags.add("--seq-len", &options_.data.seq_len, "Tokens in a sequence (default: the model's context, up to 512)");
    flags.add("--grad-accum", &trainer.grad_accum, "Passes in one update");
    flags.add("--lr", &trainer.learning_rate, "The peak learning rate");
    flags.add("--rows-lr", &trainer.row_learning_rate, "The same for token rows (default: --lr)");
    flags.add("--engram-lr", &trainer.engram_learning_rate,
              "The same for Engram; its tables take five times it (default: 10 times --lr)");
    flags.add("--warmup", &trainer.warmup, "The share of the steps in which the rate rises");
    flags.add("--decay", &trainer.decay, "How it then falls: cosine, linear or constant");
    flags.add("--weight-decay", &trainer.weight_decay, "AdamW's, on what trains only");
    flags.add("--clip", &trainer.max_gradient_norm, "The largest gradient norm; 0 clips nothing");
    flags.add("--checkpoint-activations", &trainer.checkpoint_activations, "Run layers twice, to save memory");
    flags.add("--eval-data", &eval_data_, "Held-out data, scored at the end");
    flags.add("--eval-every", &options_.eval_every, "Also score it every N steps");
    flags.add("--save-every", &options_.save_every, "Save a checkpoint every N steps, as well as at the end");
    flags.add("--resume", &options_.resume, "Go on from the folder's checkpoint");
    flags.add("--allow-untrained-tokens", &options_.allow_untrained_tokens,
              "Go on although the chat template has tokens whose rows were never trained and will not train");
    flags.add("--seed", &trainer.seed, "Seeds the adapters, the order of the data and dropout");
    run_.dtype.clear();
    run_.declare(flags, "f32, bf16, or auto for whichever is faster (default: f32 on the CPU, else auto)");
  }

  void choose_adapter() {
    auto& adapter = options_.adapter;
    const auto rows = lower_case(rows_.value_or(""));
    options_.new_rows = rows == "new" || rows.starts_with("new,");
    adapter.all_rows = rows == "all";
    if (!adapter.all_rows && rows != "new") {
      if (rows_ && rows.find_first_of("0123456789") == std::string::npos)
        fail(ErrorKind::usage, "--rows takes new, all or comma-separated ids, not ", in_quotes(*rows_), ".");
      adapter.rows = parse_ids(rows.substr(options_.new_rows ? 4 : 0));
    }
    if (rank_) {
      lora_.rank = *rank_;
      if (targets_ && lower_case(*targets_) != "all-linear") lora_.targets = names_in(*targets_);
      adapter.lora = lora_;
    } else if (lora_.alpha || lora_.dropout != 0 || targets_ || lora_.rank_stabilized) {
      fail(ErrorKind::usage, "The other LoRA flags need --lora-rank.");
    }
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
    engram_.seed = options_.trainer.seed;
    options_.engram = engram_;
  }

  void choose_dtype() {
    options_.choose_dtype = run_.dtype.empty() ? !parse_device(run_.device).is_cpu() : lower_case(run_.dtype) == "auto";
    if (options_.choose_dtype || run_.dtype.empty()) run_.dtype = "f32";
    options_.load = run_.load_options();
  }

  [[nodiscard]] bool shares_work() const override { return true; }

  Result run() override {
    // First, as it chooses this process's GPU.
    if (join_group) options_.trainer.group = join_group(lower_case(run_.device));
    choose_adapter();
    choose_engram();
    choose_dtype();
    options_.llopa = run_.llopa();
    options_.adapter.seed = options_.data.seed = options_.trainer.seed;
    if (eval_data_) options_.eval_data = *eval_data_;
    options_.write = output_.write_options();
    const bool reports = options_.trainer.rank() == 0;
    TrainingProgress progress(options_, reports);
    const auto result = train(model_.open(), data_, output_.path, options_);
    if (!result.stopped) progress.finish();

    const auto& run = result.summary;
    return {
        {{"steps", run.steps},
         {"first_loss", run.first_loss},
         {"last_loss", run.last_loss},
         {"tokens_per_second", run.tokens_per_second()},
         {"tokens", run.tokens},
         {"seconds", run.seconds},
         {"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()},
         {"examples", result.data.examples},
         {"truncated", result.data.truncated},
         {"skipped", result.data.skipped},
         {"dtype", dtype_name(dtype_of(result.dtype))},
         {"stopped", result.stopped}},
        concat(std::fixed, std::setprecision(3), "Loss ", run.first_loss, " to ", run.last_loss,
               result.eval_loss ? concat(std::fixed, std::setprecision(3), " (held out ", *result.eval_loss, ")") : "",
               " by step ", run.steps, ", at ", std::setprecision(0), run.tokens_per_second(),
               " tokens a second.\nWrote ", printable(output_.path), ".\n",
               result.stopped ? "Stopped early. Add --resume to the same command to go on.\n" : ""),
        result.stopped ? TrainingProgress::stop_code() : 0,
        !reports};
  }

  ModelFlags model_;
  std::string data_;
  OutputFlags output_;
  std::optional<std::string> rows_;
  std::optional<std::int64_t> rank_;
  std::optional<std::string> targets_;
  Lora lora_;
  std::optional<std::string> engram_layers_;
  std::optional<std::string> engram_orders_;
  EngramRecipe engram_;
  std::optional<std::string> eval_data_;
  RunFlags run_;
  TrainOptions options_;
};

const Registration<Train> registration("train", "Train token rows, LoRA, Engram and specials on a frozen model");

}  // namespace
}  // namespace tokengraft::cli
