#include "tokengraft/train/train.h"

#include <iomanip>
#include <new>

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "loop/collectives.h"
#include "loop/diverged.h"
#include "loop/stopwatch.h"
#include "peft/peft_files.h"
#include "run/best_keeper.h"
#include "run/new_rows.h"
#include "run/run_folder.h"
#include "run/run_page.h"
#include "run/sample_answers.h"
#include "run/set_up.h"
#include "run/static_run.h"

namespace tokengraft {
namespace {

/// Returns `work()`. If memory runs out in it, the error says `advice`.
template <class Work>
auto with_memory_advice(const std::string& advice, const Work& work) {
  const auto refusal = [&] { return Error(ErrorKind::limit, "Out of memory. " + advice); };
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw refusal();
  } catch (const c10::OutOfMemoryError&) {
    throw refusal();
  } catch (const c10::Error& error) {
    // The CPU's allocator has no type of error to itself.
    if (error.msg().find("DefaultCPUAllocator") == std::string::npos) throw;
    throw refusal();
  }
}

constexpr const char* kStartAdvice =
    "The model, what trains and the optimiser's state must all fit. Lower `lora.rank` or `engram.rows`, or train fewer "
    "`rows`. `dry_run` estimates the need.";

AdapterFiles adapter_files(const TrainingRun& run) {
  const auto& start = run.options.start_from;
  auto files = AdapterFiles::of(*run.adapter, run.base);
  files.record.unseen_ids = unseen_rows(run.base, *run.adapter, run.data, start);
  if (start) keep_tower_tensors(files, *start, run.model->config());
  return files;
}

/// The steps of a run whose input has all been checked.
struct Loop {
  const TrainingRun& run;
  Trainer& trainer;
  BestKeeper& best;
  RunFolder* files;  ///< Null in all but the first process of a group.
  Stopwatch since_checkpoint;
  std::optional<std::string> divergence;  ///< The error, if the run fell back on its best step.

  void save_adapter() {
    if (files == nullptr) return;
    best.at_chosen_step([&] {
      is_static_model(run.base) ? files->save_model(trained_static_model(run))
                                : files->save_adapter(adapter_files(run));
    });
  }

  void save_checkpoint() {
    trainer.require_finite();
    if (files != nullptr) {
      auto state = trainer.state();
      best.store(state);
      files->save_state(state);
    }
    save_adapter();
    if (const auto& tell = run.options.callbacks.on_checkpoint) tell(trainer.summary().steps);
    since_checkpoint = {};
  }

  /// Returns whether it was stopped.
  bool take_steps() {
    const auto& options = run.options;
    const auto& callbacks = options.callbacks;
    const Collectives world{options.trainer.group, run.model->device()};
    bool stopped = false;
    const auto has_ended = [&] { return trainer.done() || best.is_out_of_patience(); };
    while (!has_ended() && !stopped) {
      auto step = trainer.step();
      best.after(step);
      if (files != nullptr) files->log(step);
      if (callbacks.on_step) callbacks.on_step(step, trainer.summary());
      if (has_ended()) break;
      stopped = world.any(callbacks.should_stop && callbacks.should_stop());
      const bool is_late = world.any(since_checkpoint.seconds() >= 60 * options.save_minutes);
      const bool is_due = options.save_every && step.step % *options.save_every == 0;
      if (!stopped && (is_late || is_due)) save_checkpoint();
    }
    if (!stopped) best.finish();
    save_checkpoint();
    return stopped;
  }

  TrainResult to_the_end() {
    TrainResult result{.data = run.data.counts(), .plan = trainer.plan()};
    try {
      result.stopped = take_steps();
      result.out_of_patience = !result.stopped && !trainer.done();
    } catch (const Diverged& error) {
      if (!best.fall_back_on_best()) throw;
      save_adapter();
      divergence = error.what();
    }
    result.summary = trainer.summary();
    best.hand_over(result);
    return result;
  }
};

void warn_of_no_gain(const TrainingRun& run, const TrainResult& result) {
  const bool is_best = result.best_step == result.written_step;
  warn(concat(is_best ? "No step that was scored did better on the held-out data than step 0, whose loss is "
                      : "The last step does no better on the held-out data than step 0, whose loss is ",
              std::fixed, std::setprecision(4), *result.first_eval_loss, ". The ", written_kind(run),
              " is that of step ", result.written_step, ", with ", *result.eval_loss,
              is_best ? ". Try a lower `learning_rate`, or more data." : ". Drop `keep_last` for the best."));
}

}  // namespace

void TrainOptions::validate() const {
  trainer.validate();
  require_distinct_parts(*this);
  if (!(retained_share() >= 0 && retained_share() < 1))
    fail(ErrorKind::usage, "`retain` must be at least 0 and below 1, not ", retained_share(), ".");
  if (drills && !(*drills >= 0 && *drills <= 1))
    fail(ErrorKind::usage, "`drills` must be from 0 to 1, not ", *drills, ".");
  if (save_every.value_or(1) < 1) fail(ErrorKind::usage, "`save_every` must be at least 1.");
  if (!(save_minutes > 0)) fail(ErrorKind::usage, "`save_minutes` must be above 0.");
  if (eval_every.value_or(1) < 1) fail(ErrorKind::usage, "`eval_every` must be at least 1.");
  if (chunk_tokens < 0) fail(ErrorKind::usage, "`chunk_tokens` cannot be negative.");
  if (eval_every && !eval_data) fail(ErrorKind::usage, "`eval_every` needs `eval_data`.");
  if (patience.value_or(1) < 1) fail(ErrorKind::usage, "`patience` must be at least 1.");
  if (patience && !eval_data) fail(ErrorKind::usage, "`patience` needs `eval_data`.");
}

TrainResult train(const Task& task, const RunStart& start, const DataFiles& data, const std::filesystem::path& folder,
                  const std::function<void(const std::shared_ptr<Adapter>&)>& on_written) {
  const auto& given = start.options;
  start.require_something_to_train();
  const bool writes = given.trainer.rank() == 0;
  RunFolder files(folder, given.write);
  if (writes) files.lock();
  const auto saved = given.resume ? files.saved_run() : std::nullopt;
  auto sources = start.open.checkpoint.sources();
  for (const auto& read : {std::optional(data), given.keep, given.eval_data}) {
    if (read) sources.insert(sources.end(), read->paths.begin(), read->paths.end());
  }
  if (given.teacher) std::ranges::copy(given.teacher->sources(), std::back_inserter(sources));
  if (writes) files.check(start.open.checkpoint, sources, given.resume);
  std::optional<RunPage> page;
  if (writes && given.writes_report) page.emplace(folder, given.write, sources);

  const auto run = with_memory_advice(kStartAdvice, [&] { return set_up(task, start, data, folder, saved); });
  const auto& options = run.options;
  auto trainer =
      with_memory_advice(kStartAdvice, [&] { return Trainer(run.adapter, objectives_of(task, run), options.trainer); });
  auto best = with_memory_advice(kStartAdvice,
                                 [&] { return BestKeeper(task, run, trainer, saved, start.open.adapter != nullptr); });
  if (!is_static_model(run.base)) {
    // What the adapter's files cannot hold is refused now, not after the work.
    const auto planned = adapter_files(run);
    if (writes) check_target(folder, planned, {.force = options.write.force || saved}, sources);
  }
  if (saved) trainer.restore(saved->state);

  const auto advice = task.pass_size(run).advice + " `dry_run` estimates the need.";
  RunEvidence evidence;
  const auto answers = [&] { return sample_answers(task, run, data, trainer.plan()); };
  with_memory_advice(advice, [&] {
    if (page) best.at_step_zero([&] { evidence.first_answers = answers(); });
    best.begin(saved);
  });
  if (options.callbacks.on_start) options.callbacks.on_start(*run.adapter, run.data);
  if (writes) files.begin(trainer.summary().steps);
  Loop loop{.run = run, .trainer = trainer, .best = best, .files = writes ? &files : nullptr};
  auto result = with_memory_advice(advice, [&] { return loop.to_the_end(); });
  if (on_written) on_written(run.adapter);
  evidence.scores = best.scores();
  evidence.diverged = loop.divergence.has_value();
  with_memory_advice(advice, [&] {
    if (result.stopped) return;
    if (options.scores_new_tokens) result.new_tokens = score_new_tokens(run, result.summary.steps);
    if (!evidence.first_answers.empty()) evidence.answers = answers();
  });
  if (page) result.report_file = page->write(run, data, result, evidence);
  if (writes && result.got_worse()) warn_of_no_gain(run, result);
  if (loop.divergence) {
    // A launcher kills the others when one process fails, so none does before the first has written.
    (void)Collectives{options.trainer.group, run.model->device()}.any(true);
    throw Diverged(concat(*loop.divergence, " The ", written_kind(run), " of step ", result.written_step,
                          ", which did best on the held-out data, was kept."));
  }
  return result;
}

TrainResult train(const Checkpoint& base, const DataFiles& data, const std::filesystem::path& folder,
                  const TrainOptions& options) {
  const auto start = RunStart::of(base, options);
  return train(*pick_task(base, data, options), start, data, folder);
}

TrainResult train(OpenModel& model, const DataFiles& data, const std::filesystem::path& folder,
                  const TrainOptions& options) {
  const auto start = RunStart::of(model, options);
  const bool has_dropout_on = model.adapter && model.adapter->is_training();
  const auto restore = c10::make_scope_exit([&] {
    if (model.adapter) model.adapter->train(has_dropout_on);
  });
  return train(*pick_task(model.checkpoint, data, options), start, data, folder, [&](const auto& adapter) {
    if (!model.adapter) adapter->attach();
    model.adapter = adapter;
  });
}

}  // namespace tokengraft
