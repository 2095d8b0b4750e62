#include "tokengraft/train/train.h"

#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/checksum.h"

#include "loop/collectives.h"
#include "loop/stopwatch.h"
#include "peft/peft_files.h"
#include "run/choose_adapter.h"
#include "run/new_rows.h"
#include "run/new_token_scores.h"
#include "run/objectives.h"
#include "run/out_of_memory.h"
#include "run/run_folder.h"
#include "run/run_plan.h"

namespace tokengraft {
namespace {

constexpr const char* kStartAdvice =
    "The model, what trains and the optimiser's state must all fit. Lower `lora.rank` or `engram.rows`, or train fewer "
    "`rows`. `dry_run` estimates the need.";

std::string step_advice(const RunPlan& plan) {
  if (plan.data.has_pairs()) return "Lower `chunk_tokens` or `max_len`. `dry_run` estimates the need.";
  const auto batch = plan.trainer.pass_sequences();
  return concat("A pass has ", batch, " x ", plan.data.seq_len(), " tokens. Lower ",
                batch > 1 ? "`batch_size`, and raise `grad_accum` to keep the same update; or lower " : "", "`seq_len`",
                plan.trainer.checkpoint_activations ? "" : ", or add `checkpoint_activations`",
                ". `dry_run` estimates the need.");
}

AdapterFiles adapter_files(const RunPlan& plan, const Checkpoint& base, const TrainOptions& options) {
  auto files = AdapterFiles::of(*plan.adapter, base);
  files.record.unseen_ids = unseen_rows(base, *plan.adapter, plan.data, options.start_from);
  if (options.start_from) keep_tower_lora(files, *options.start_from, plan.model->config());
  return files;
}

/// The steps of a run whose input has all been checked.
struct Loop {
  const TrainOptions& options;
  const Checkpoint& base;
  const RunPlan& plan;
  Trainer& trainer;
  const std::optional<TrainingData>& held_out;
  RunFolder* files;  ///< Null in all but the first process of a group.
  Stopwatch since_checkpoint;

  void save_checkpoint() {
    trainer.require_finite();
    if (files != nullptr) {
      auto state = trainer.state();
      plan.origin.store_in(state);
      files->save_checkpoint(state, adapter_files(plan, base, options));
    }
    if (options.callbacks.on_checkpoint) options.callbacks.on_checkpoint(trainer.summary().steps);
    since_checkpoint = {};
  }

  TrainResult run() {
    const auto& callbacks = options.callbacks;
    const Collectives world{options.trainer.group, options.load.device};
    TrainResult result{.data = plan.data.counts(), .dtype = plan.model->precision(), .settings = plan.trainer};
    while (!trainer.done() && !result.stopped) {
      auto step = trainer.step();
      const auto is_due = [&](std::optional<std::int64_t> every) { return every && step.step % *every == 0; };
      if (held_out && (trainer.done() || is_due(options.eval_every))) step.eval_loss = trainer.validate(*held_out);
      result.eval_loss = step.eval_loss;
      if (files != nullptr) files->log(step);
      if (callbacks.on_step) callbacks.on_step(step, trainer.summary());
      if (trainer.done()) break;
      result.stopped = world.any(callbacks.should_stop && callbacks.should_stop());
      const bool is_late = world.any(since_checkpoint.seconds() >= 60 * options.save_minutes);
      if (!result.stopped && (is_late || is_due(options.save_every))) save_checkpoint();
    }
    save_checkpoint();
    result.summary = trainer.summary();
    if (result.stopped) return result;
    if (held_out && !result.eval_loss) result.eval_loss = trainer.validate(*held_out);
    if (options.scores_new_tokens) result.new_tokens = score_new_tokens(plan, base, result.summary.steps);
    return result;
  }
};

}  // namespace

void TrainOptions::set_seed(std::uint64_t seed) {
  adapter.seed = data.seed = trainer.seed = seed;
  if (engram) engram->seed = seed;
}

void TrainOptions::set_dtype(std::string_view name) {
  load.set_dtype(name);
  choose_dtype = load.dtype.is_automatic();
  if (choose_dtype && load.device.is_cpu()) load.dtype = at::kFloat;  // What the CPU only scores stays exact.
}

void TrainOptions::validate() const {
  trainer.validate();
  require_distinct_parts(*this);
  if (!(retained_share() >= 0 && retained_share() < 1))
    fail(ErrorKind::usage, "`retain` must be at least 0 and below 1, not ", retained_share(), ".");
  if (save_every.value_or(1) < 1) fail(ErrorKind::usage, "`save_every` must be at least 1.");
  if (!(save_minutes > 0)) fail(ErrorKind::usage, "`save_minutes` must be above 0.");
  if (eval_every.value_or(1) < 1) fail(ErrorKind::usage, "`eval_every` must be at least 1.");
  if (chunk_tokens < 1) fail(ErrorKind::usage, "`chunk_tokens` must be at least 1.");
  if (eval_every && !eval_data) fail(ErrorKind::usage, "`eval_every` needs `eval_data`.");
}

TrainResult train(const Checkpoint& base, const DataFiles& data, const std::filesystem::path& folder,
                  const TrainOptions& given) {
  given.validate();
  const auto [fitted, options] = starting_point(base, data, given);
  if (!names_something(options)) {
    fail(ErrorKind::usage, "Name something to train: `rows=new`, all or ids; `lora.rank=R`; `engram.layers=I`; ",
         "`specials=N`; or any mix.");
  }
  const bool writes = options.trainer.rank() == 0;

  RunFolder files(folder, options.write);
  if (writes) files.lock();
  const auto saved = options.resume ? files.saved_run() : std::nullopt;
  auto sources = fitted.sources();
  sources.insert(sources.end(), data.paths.begin(), data.paths.end());
  if (options.keep) sources.insert(sources.end(), options.keep->paths.begin(), options.keep->paths.end());
  sources.push_back(options.eval_data.value_or(""));
  if (writes) files.check(fitted, sources, options.resume);

  auto plan = with_memory_advice(kStartAdvice, [&] { return plan_run(fitted, data, folder, options, saved); });
  plan.origin.weights = checksum(fitted.tensors);
  std::optional<TrainingData> held_out;
  if (options.eval_data) {
    auto reading = options.data;
    reading.mix.clear();
    held_out.emplace(data.beside({*options.eval_data}), fitted, plan.model->config(), reading);
  }
  if (held_out) held_out->require_fit(*plan.model);
  if (held_out) held_out->require_negatives(plan.trainer.pass_sequences());
  auto trainer = with_memory_advice(
      kStartAdvice, [&] { return Trainer(plan.adapter, objectives_of(plan, fitted, options), plan.trainer); });
  if (saved) saved->restore(trainer, *plan.adapter, plan.data, plan.kept, plan.origin.weights);
  // What the adapter's files cannot hold is refused now, not after the work.
  const auto planned = adapter_files(plan, fitted, options);
  if (writes) check_target(folder, planned, {.force = options.write.force || saved}, sources);

  if (options.callbacks.on_start) options.callbacks.on_start(*plan.adapter, plan.data);
  if (writes) files.begin(trainer.summary().steps);
  Loop loop{options, fitted, plan, trainer, held_out, writes ? &files : nullptr};
  return with_memory_advice(step_advice(plan), [&] { return loop.run(); });
}

}  // namespace tokengraft
