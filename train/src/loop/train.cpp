#include "tokengraft/train/train.h"

#include "tokengraft/core/error.h"

#include "loop/choose_adapter.h"
#include "loop/members.h"
#include "loop/run_folder.h"

namespace tokengraft {
namespace {

void check_options(const TrainOptions& options) {
  options.trainer.validate();
  require_something_named(options);
  if (options.save_every.value_or(1) < 1) fail(ErrorKind::usage, "--save-every must be at least 1.");
  if (options.eval_every.value_or(1) < 1) fail(ErrorKind::usage, "--eval-every must be at least 1.");
  if (options.eval_every && !options.eval_data) fail(ErrorKind::usage, "--eval-every needs --eval-data.");
}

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

}  // namespace

TrainResult train(const Checkpoint& base, const std::filesystem::path& data, const std::filesystem::path& folder,
                  const TrainOptions& options) {
  check_options(options);
  const Members members{options.trainer.group, options.load.device};
  const bool writes = members.rank() == 0;
  const auto fitted = options.start_from ? fit_base(base, *options.start_from) : base;
  RunFolder files(folder, options.write);
  const auto saved = options.resume ? files.saved_state() : std::nullopt;
  auto sources = fitted.other_sources;
  sources.insert(sources.end(), {fitted.path, data, options.eval_data.value_or("")});
  if (writes) files.check(fitted, sources, options.resume);

  const auto model = load_model(fitted, load_options(options, saved, members));
  const auto adapter = choose_adapter(model, fitted, folder, options);
  const TrainingData examples(data, fitted, model->config(), options.data);
  std::optional<TrainingData> held_out;
  if (options.eval_data) held_out.emplace(*options.eval_data, fitted, model->config(), options.data);
  if (held_out && model->llopa) held_out->require_turns();
  Trainer trainer(adapter, examples, options.trainer);
  if (saved) trainer.restore(*saved);
  const auto planned =
      AdapterFiles::of(*adapter, fitted);  // What its files cannot hold is refused now, not after the work.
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
