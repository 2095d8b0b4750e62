#include "tokengraft/core/error.h"
#include "tokengraft/train/teacher.h"

#include "data/model_checksum.h"
#include "run/set_up.h"
#include "tasks/task.h"

namespace tokengraft {
namespace {

/// Stands for the teacher's samples, which are not written until they are due. Any token may come up in them.
class UnwrittenSamples final : public ExampleStore {
 public:
  UnwrittenSamples(const DataFiles& files, const DecoderConfig& model, const DataOptions& options)
      : ExampleStore(files, model, options, {}) {
    occurrences.assign(occurrences.size(), 1);
    lengths[0] = 0;
  }

  [[nodiscard]] Batch batch(std::span<const std::int64_t> /*sequences*/, std::int64_t /*epoch*/) const override {
    return {};
  }
};

/// A decoder learns what a teacher predicts: on the data, or else on the teacher's own samples.
class TaughtTask final : public Task {
 public:
  TaughtTask(bool has_data, std::optional<Precision> dtype) : Task("teacher"), has_data_(has_data), dtype_(dtype) {}

  [[nodiscard]] TrainOptions settled(TrainOptions options) const override {
    take_only(options, {"engram.layers", "keep", "retain"});
    if (has_data_) return options;
    if (!options.trainer.steps && !options.trainer.minutes)
      fail(ErrorKind::usage, "The teacher's samples never end, so give `steps` or `minutes`.");
    if (options.retained_share() > 0 && !options.keep)
      fail(ErrorKind::usage, "`retain` is the share of the teacher's samples, and with no data they are all. Drop it.");
    return options;
  }

  [[nodiscard]] TrainingData read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                                  const DataOptions& options) const override {
    model.require_next_token("Learning from a teacher");
    if (files.source_count() > 0) return next_token_task()->read(files, base, model, options);
    return TrainingData(std::make_shared<UnwrittenSamples>(files, model, options));
  }

  [[nodiscard]] LossTerm loss(const TrainingRun& run) const override { return teacher_term(teacher_of(run)); }

  [[nodiscard]] Objective objective(const TrainingRun& run) const override {
    auto data = has_data_ ? BatchSource(run.data) : samples(run);
    data.settings["teacher"] = concat(std::hex, model_checksum(*run.options.teacher));
    return {std::move(data), {loss(run)}};
  }

  [[nodiscard]] std::optional<Objective> retention(const TrainingRun& run) const override {
    const auto& keep = run.options.keep;
    auto term = loss(run);
    term.name = "retention";
    return Objective{
        keep ? BatchSource(read(*keep, run.base, run.model->config(), reading_of(run.options))) : samples(run),
        {std::move(term)},
        run.options.retained_share()};
  }

  [[nodiscard]] PassSize pass_size(const TrainingRun& run) const override {
    auto size = Task::pass_size(run);
    if (!has_data_) size.tokens = run.options.trainer.pass_sequences() * run.data.seq_len();
    return size;
  }

  [[nodiscard]] bool has_replies() const override { return true; }

 private:
  [[nodiscard]] const Teacher& teacher_of(const TrainingRun& run) const {
    if (!teacher_) teacher_.emplace(*run.options.teacher, OpenModel{run.base, run.model}, dtype_);
    return *teacher_;
  }

  [[nodiscard]] BatchSource samples(const TrainingRun& run) const {
    return teacher_of(run).samples(run.data.seq_len(), run.options.trainer.seed);
  }

  bool has_data_;
  std::optional<Precision> dtype_;          ///< The teacher's, if it is not to follow the student's.
  mutable std::optional<Teacher> teacher_;  ///< Loaded when the run first needs it.
};

}  // namespace

std::unique_ptr<Task> taught_task(const DataFiles& data, const LoadOptions& load) {
  // Each may need another: the logits of GPT-2, for one, are too large for 8 bits.
  const auto dtype = load.dtype.is_automatic() ? std::optional(load.dtype) : std::nullopt;
  return std::make_unique<TaughtTask>(data.source_count() > 0, dtype);
}

}  // namespace tokengraft
