#include "run/set_up.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/io/tokenizer_update.h"

#include "embed/static_table.h"
#include "loop/collectives.h"
#include "loop/plan.h"
#include "migrations/training_state.h"
#include "run/activation_bytes.h"
#include "run/new_rows.h"
#include "run/static_run.h"

namespace tokengraft {
namespace {

LoadOptions load_options(const TrainOptions& options) {
  auto load = options.load;
  const Collectives world{options.trainer.group, load.device};
  if (load.dtype.is_automatic() && world.group != nullptr) {
    const auto fastest = concat(fastest_precision(load.device).name());
    if (!world.agree_on(Fingerprint().add(std::as_bytes(std::span(fastest))).value)) load.dtype = at::kFloat;
  }
  if (load.dtype == at::kBFloat16 && faster_dtype(load.device) != at::kBFloat16)
    warn("This device has no instructions for bf16, so it is no faster than f32. `dtype=auto` takes the fastest.");
  // An adapter trains further on the weights that it knows.
  if (options.start_from && load.weights == Quantization::none) load.weights = options.start_from->record.weights;
  return load;
}

/// What lies beyond one chunk runs twice, so a small model, whose whole batch fits, gets a larger one.
std::int64_t default_chunk_tokens(const TrainingRun& run) {
  constexpr std::int64_t kChunkBytes = std::int64_t{1} << 30;
  const auto each = std::max<std::int64_t>(1, activation_bytes(run));
  return std::max(kDefaultChunkTokens, kChunkBytes / each);
}

/// Unless rows were chosen, now or when a saved run began, the new ones that the data holds train too.
void choose_rows(TrainingRun& run, const NewRows& rows, bool is_callers, const std::optional<SavedRun>& saved) {
  const bool has_saved_rows = saved && saved->plan.value("rows", Json()) == fingerprint_of(run.adapter->table_rows()) &&
                              saved->plan.value("head_rows", Json()) == fingerprint_of(run.adapter->head_rows());
  const bool adds = !run.options.rows && !is_callers && !has_saved_rows;
  if (adds) run.adapter = with_rows(run.adapter, rows.recorded);
  // A saved run has passed this test, on the rows that it has.
  if (!run.options.allow_untrained_tokens && !saved) require_trained_chat_tokens(run.base, *run.adapter, rows);
  const auto frozen = frozen_among(rows.recorded, *run.adapter);
  if (frozen.empty() || (run.options.rows && run.options.rows->empty())) return;
  warn(concat("The data holds ", frozen.size(), " of the tokens that edits added, from id ", frozen.front(),
              ", whose rows do not train: ",
              adds         ? "PEFT's files cannot give a tied head both LoRA and token rows."
              : saved      ? "the run began without them."
              : is_callers ? "the model's adapter leaves them out."
                           : "`rows` leaves them out. Add 'new' to its list."));
}

void warn_of_idle_rates(const TrainerOptions& given, const Adapter& adapter) {
  const auto trained = adapter.trained_tensors();
  const auto lacks = [&](RateGroup group) { return std::ranges::count(trained, group, &TrainedTensor::group) == 0; };
  if (given.row_learning_rate && lacks(RateGroup::table_rows) && lacks(RateGroup::head_rows))
    warn("`row_learning_rate` has no effect, as no token rows train.");
  if (given.engram_learning_rate && lacks(RateGroup::engram))
    warn("`engram_learning_rate` has no effect, as no Engram layer trains.");
  if (given.module_learning_rate && lacks(RateGroup::matrices))
    warn("`module_learning_rate` has no effect, as no whole matrix trains. Norms and biases take `learning_rate`.");
}

}  // namespace

RunStart RunStart::of(const Checkpoint& base, TrainOptions options) {
  if (is_static_model(base)) return of(OpenModel{base}, for_static_table(std::move(options)));
  auto [fitted, adapter] = fit_with_own_part(base, std::move(options.start_from));
  options.start_from = std::move(adapter);
  return of(OpenModel{std::move(fitted)}, std::move(options));
}

RunStart RunStart::of(const OpenModel& live, TrainOptions options) {
  options.validate();
  if (live.adapter && (names_something(options) || options.llopa.lower_k || options.llopa.system_prefill))
    fail(ErrorKind::usage, "The model has an adapter, and that is what trains. Name no other part, or detach it.");
  RunStart start{live, std::move(options)};
  start.open.checkpoint = with_true_tokenizer_class(live.checkpoint);
  return start;
}

void RunStart::require_something_to_train() const {
  if (open.adapter || names_something(options)) return;
  fail(ErrorKind::usage,
       "Name something to train: `rows=new`, all or ids; `lora.rank=R`; `modules=norms`; `engram.layers=I`; ",
       "`specials=N`; or any mix.");
}

DataOptions reading_of(const TrainOptions& options, std::vector<double> mix) {
  return {options.seq_len, options.trainer.seed, options.callbacks.on_reading, options.max_len, std::move(mix)};
}

TrainingRun set_up(const Task& task, const RunStart& start, const DataFiles& data, const std::filesystem::path& folder,
                   const std::optional<SavedRun>& saved) {
  const auto options = task.settled(saved ? saved->filled(start.options) : start.options);
  const auto& base = start.open.checkpoint;
  const auto model = start.open.model        ? start.open.model
                     : is_static_model(base) ? load_as_encoder(base, options.load)
                                             : load_model(base, load_options(options));
  // The adapter comes first, so that its refusals do not wait for the data.
  TrainingRun run{base, options, model,
                  names_something(options) ? choose_adapter(model, base, folder, options) : start.open.adapter,
                  task.read(data, base, model->config(), reading_of(options, options.mix))};
  if (options.chunk_tokens == 0) run.options.chunk_tokens = default_chunk_tokens(run);
  const NewRows rows(base, run.data);
  std::ranges::set_union(rows.recorded, rows.chat, std::back_inserter(run.new_ids));
  if (run.adapter) choose_rows(run, rows, start.open.adapter != nullptr, saved);
  if (run.adapter) warn_of_idle_rates(start.options.trainer, *run.adapter);
  auto& trainer = run.options.trainer;
  if (!saved || saved->plan.value("step_sequences", Json()) != trainer.step_sequences()) trainer = task.schedule(run);
  if (saved) keep_old_budget(trainer, saved->state, run.data);
  if (run.adapter) run.data.require_fit(*model, run.adapter, trainer.pass_sequences());
  return run;
}

}  // namespace tokengraft
