#include "run/run_plan.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/faster_dtype.h"
#include "tokengraft/io/tokenizer_update.h"

#include "loop/collectives.h"
#include "run/choose_adapter.h"
#include "run/embedding_run.h"
#include "run/new_rows.h"
#include "run/teaching.h"

namespace tokengraft {
namespace {

LoadOptions load_options(const TrainOptions& options, const std::optional<SavedRun>& saved) {
  auto load = options.load;
  const Collectives world{options.trainer.group, load.device};
  if (options.choose_dtype || load.dtype.is_automatic()) {
    const auto fastest = std::hash<std::string_view>()(fastest_precision(load.device).name());
    const bool chooses = !saved && (world.group == nullptr || world.agree_on(fastest));
    load.dtype = chooses ? Precision::automatic() : saved ? saved->dtype() : at::kFloat;
  } else if (load.dtype == at::kBFloat16 && faster_dtype(load.device) != at::kBFloat16) {
    warn("This device has no instructions for bf16, so it is no faster than f32. `dtype=auto` takes the fastest.");
  }
  // An adapter trains further on the weights that it knows, unless the run that is resumed began on others.
  if (options.start_from && load.weights == Quantization::none && (!saved || saved->quantises_weights()))
    load.weights = options.start_from->record.weights;
  return load;
}

void choose_rows(RunPlan& plan, const Checkpoint& base, const NewRows& rows, const TrainOptions& options,
                 const std::optional<SavedRun>& saved) {
  const bool may_add = !saved || (saved->origin() && saved->origin()->adds_new_rows);
  plan.origin.adds_new_rows = may_add && !names_rows(options) && !options.freeze_new_rows;
  if (plan.origin.adds_new_rows) plan.adapter = with_rows(plan.adapter, rows.recorded);
  // A saved run has passed this test, on the rows that it has.
  if (!options.allow_untrained_tokens && !saved) require_trained_chat_tokens(base, *plan.adapter, rows);
  const auto frozen = frozen_among(rows.recorded, *plan.adapter);
  if (frozen.empty() || options.freeze_new_rows) return;
  warn(concat("The data holds ", frozen.size(), " of the tokens that edits added, from id ", frozen.front(),
              ", whose rows do not train: ",
              plan.origin.adds_new_rows ? "PEFT's files cannot give a tied head both LoRA and token rows."
              : saved                   ? "the run began without them."
                                        : "`rows` leaves them out. Add 'new' to its list."));
}

TrainerOptions choose_settings(const RunPlan& plan, const TrainOptions& options, const std::optional<SavedRun>& saved) {
  auto trainer = with_pair_batch(options.trainer, plan.data, saved);
  if (saved) return saved->filled(trainer, plan.data);
  // Whole tables are mostly rows that have trained, which the rates for new ones would spoil.
  if (plan.adapter->options().all_rows || frozen_among(plan.new_ids, *plan.adapter) == plan.new_ids) return trainer;
  // A rate that is given with the rows is meant for them too.
  if (names_rows(options) && !trainer.row_learning_rate) trainer.row_learning_rate = trainer.learning_rate;
  return with_teaching_defaults(trainer, *plan.adapter, plan.data);
}

}  // namespace

std::pair<Checkpoint, TrainOptions> starting_point(const Checkpoint& base, const DataFiles& data,
                                                   TrainOptions options) {
  auto [fitted, adapter] = fit_with_own_part(base, std::move(options.start_from));
  options.start_from = std::move(adapter);
  return {with_true_tokenizer_class(std::move(fitted)), for_data(std::move(options), base, data)};
}

RunPlan plan_run(const Checkpoint& base, const DataFiles& data, const std::filesystem::path& folder,
                 const TrainOptions& options, const std::optional<SavedRun>& saved) {
  const auto model = load_model(base, load_options(options, saved));
  // The adapter comes first, so that its refusals do not wait for the data.
  RunPlan plan{model, names_something(options) ? choose_adapter(model, base, folder, options) : nullptr,
               TrainingData(data, base, model->config(), options.data), options.trainer};
  const NewRows rows(base, plan.data);
  plan.new_ids = rows.all();
  if (!plan.adapter) return plan;
  if (options.keep && options.retained_share() > 0) {
    auto reading = options.data;
    reading.mix.clear();
    plan.kept.emplace(*options.keep, base, model->config(), reading);
  }
  choose_rows(plan, base, rows, options, saved);
  plan.trainer = choose_settings(plan, options, saved);
  plan.data.require_negatives(plan.trainer.pass_sequences());
  if (!options.trainer.steps) plan.origin.steps = plan.trainer.steps;
  return plan;
}

}  // namespace tokengraft
