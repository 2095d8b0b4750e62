#include "tokengraft/train/train.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/doctor.h"
#include "tokengraft/surgery/vocab_edit.h"

#include "loop/choose_adapter.h"
#include "loop/members.h"
#include "loop/run_folder.h"

namespace tokengraft {
namespace {

LoadOptions load_options(const TrainOptions& options, const std::optional<Safetensors>& saved, const Members& members) {
  auto load = options.load;
  if (!options.choose_dtype) {
    if (load.dtype == at::kBFloat16 && faster_dtype(load.device) != at::kBFloat16)
      warn("Products in bf16 are no faster than in f32 on this device. --dtype auto takes the faster.");
  } else if (saved) {
    const auto found = saved->metadata.find("dtype");
    load.dtype = found != saved->metadata.end() && found->second == "BF16" ? at::kBFloat16 : at::kFloat;
  } else {
    load.dtype = members.any(faster_dtype(load.device) == at::kFloat) ? at::kFloat : at::kBFloat16;
  }
  return load;
}

/// A model cannot learn to end its turn with a token whose row is frozen where it was initialised.
void require_trained_chat_tokens(const Checkpoint& base, const Adapter& adapter, const TrainingData& data) {
  if (adapter.options().all_rows) return;
  const auto& rows = adapter.options().rows;
  auto ids = untrained_chat_ids(base, {rows, adapter.options().head_rows.value_or(rows)});
  std::erase_if(ids, [&](std::int64_t id) { return !data.holds(id); });
  if (ids.empty()) return;
  const auto tokenizer = load_tokenizer(base);
  const auto recorded = recorded_new_ids(base);
  std::string names;
  for (const auto id : ids) names += (names.empty() ? "" : ", ") + in_quotes(tokenizer.token_of(id).value_or(""));
  std::set<std::int64_t> wanted(rows.begin(), rows.end());
  wanted.insert(ids.begin(), ids.end());
  const bool has_new = std::ranges::any_of(recorded, [&](std::int64_t id) { return wanted.contains(id); });
  std::string list = has_new ? "new" : "";
  for (const auto id : wanted) {
    if (!std::ranges::binary_search(recorded, id)) list += concat(list.empty() ? "" : ",", id);
  }
  fail(ErrorKind::mismatch, "The chat template uses ", names,
       ", whose rows were never trained and would not train now, so the model might never learn to stop. Pass --rows ",
       list, " to train them, or --allow-untrained-tokens to go on without.");
}

}  // namespace

void TrainOptions::validate() const {
  trainer.validate();
  require_something_named(*this);
  if (save_every.value_or(1) < 1) fail(ErrorKind::usage, "--save-every must be at least 1.");
  if (eval_every.value_or(1) < 1) fail(ErrorKind::usage, "--eval-every must be at least 1.");
  if (eval_every && !eval_data) fail(ErrorKind::usage, "--eval-every needs --eval-data.");
}

TrainResult train(const Checkpoint& base, const std::filesystem::path& data, const std::filesystem::path& folder,
                  const TrainOptions& options) {
  options.validate();
  const Members members{options.trainer.group, options.load.device};
  const bool writes = members.rank() == 0;
  const auto fitted = options.start_from ? fit_base(base, *options.start_from) : base;
  RunFolder files(folder, options.write);
  const auto saved = options.resume ? files.saved_state() : std::nullopt;
  auto sources = fitted.sources();
  sources.insert(sources.end(), {data, options.eval_data.value_or("")});
  if (writes) files.check(fitted, sources, options.resume);

  const auto model = load_model(fitted, load_options(options, saved, members));
  const auto adapter = choose_adapter(model, fitted, folder, options);
  const TrainingData examples(data, fitted, model->config(), options.data);
  if (!options.allow_untrained_tokens) require_trained_chat_tokens(fitted, *adapter, examples);
  std::optional<TrainingData> held_out;
  if (options.eval_data) held_out.emplace(*options.eval_data, fitted, model->config(), options.data);
  if (held_out && model->llopa) held_out->require_turns();
  Trainer trainer(adapter, examples, options.trainer);
  if (saved) trainer.restore(*saved);
  // What the adapter's files cannot hold is refused now, not after the work.
  const auto planned = AdapterFiles::of(*adapter, fitted);
  if (writes) check_target(folder, planned, {.force = options.write.force || saved}, sources);

  const auto& callbacks = options.callbacks;
  if (callbacks.on_start) callbacks.on_start(*adapter, examples);
  if (writes) files.begin(trainer.summary().steps);
  const auto save_checkpoint = [&] {
    trainer.require_finite();
    if (writes) files.save_checkpoint(trainer.state(), AdapterFiles::of(*adapter, fitted));
    if (callbacks.on_checkpoint) callbacks.on_checkpoint(trainer.summary().steps);
  };

  TrainResult result{.data = examples.counts(), .dtype = model->dtype()};
  while (!trainer.done() && !result.stopped) {
    auto step = trainer.step();
    const auto is_due = [&](std::optional<std::int64_t> every) { return every && step.step % *every == 0; };
    if (held_out && (trainer.done() || is_due(options.eval_every))) step.eval_loss = trainer.validate(*held_out);
    result.eval_loss = step.eval_loss;
    if (writes) files.log(step);
    if (callbacks.on_step) callbacks.on_step(step, trainer.summary());
    if (trainer.done()) break;
    result.stopped = members.any(callbacks.should_stop && callbacks.should_stop());
    if (!result.stopped && is_due(options.save_every)) save_checkpoint();
  }
  save_checkpoint();
  if (held_out && !result.eval_loss && !result.stopped) result.eval_loss = trainer.validate(*held_out);
  result.summary = trainer.summary();
  return result;
}

}  // namespace tokengraft
