#include "tasks/task.h"

#include <algorithm>
#include <cmath>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "scores/answers.h"
#include "scores/score_text.h"

namespace tokengraft {
namespace {

/// A pipe cannot be read twice, so there the model decides.
Document first_document(const Checkpoint& base, DataFiles data) {
  if (!data.paths.empty() && std::filesystem::is_other(data.paths.front())) {
    const bool reads_text = !is_static_model(base) && (!is_embedding_model(base) ||
                                                       (stored_config(base).encoder && stored_config(base).has_head));
    return {.form = reads_text ? DocumentForm::text : DocumentForm::pair};
  }
  data.may_hold_preferences = true;
  return DocumentReader(std::move(data)).next().value_or(Document());
}

std::unique_ptr<Task> text_task(const Checkpoint& base) {
  return is_encoder_family(base.config()) ? masked_task() : next_token_task();
}

std::unique_ptr<Task> scoring_task(const Checkpoint& base, const DataFiles& data, const EvaluateOptions& options) {
  require_answer_options(options);
  auto task = pick_task(base, data);
  const auto& quantize = options.quantize;
  for (const auto& [option, is_set] :
       {std::pair("dims", options.embed.dims.has_value()),
        std::pair("precision", quantize.precision != VectorPrecision::f32),
        std::pair("calibration", quantize.calibration || quantize.calibration_vectors.defined())}) {
    if (is_set && !task->scores_vectors())
      fail(ErrorKind::unsupported, '`', option, "` does not apply to the task of this model and data, ",
           in_quotes(task->name), ". It is for the vectors of pairs. Drop it.");
  }
  return task;
}

}  // namespace

std::unique_ptr<Task> pick_task(const Checkpoint& base, const DataFiles& data, const TrainOptions& options) {
  if (data.source_count() + (options.teacher ? 1 : 0) > 0 && is_static_model(base) &&
      (options.teacher || first_document(base, data).form != DocumentForm::pair)) {
    fail(ErrorKind::unsupported, R"(A static model trains and is scored on pairs, as {"anchor", "positive"}, and )",
         options.teacher ? "takes no `teacher`" : concat(data.source_name(0), " does not begin with one"),
         ". To learn from plain text, make it anew with 'tokengraft embeddings static MODEL --corpus F'.");
  }
  if (options.teacher && data.source_count() > 0 && first_document(base, data).is_preference)
    fail(ErrorKind::unsupported,
         "`teacher` does not apply to preferences, which say themselves what is to be learned.");
  if (options.teacher) return taught_task(data, options.load);
  if (data.source_count() == 0) fail(ErrorKind::usage, "`data` is required, unless a `teacher` writes it.");
  const auto first = first_document(base, data);
  if (first.is_translation && !is_embedding_model(base) && !is_static_model(base)) {
    fail(ErrorKind::usage, data.source_name(0), " holds translations, which are for an embedding model. To teach this ",
         "one to translate, pass `columns` prompt=source,completion=translation.");
  }
  if (first.is_preference) return preference_task();
  if (first.score) return scored_pairs_task();
  return first.form == DocumentForm::pair ? pairs_task() : text_task(base);
}

TrainingData::TrainingData(const DataFiles& files, const Checkpoint& checkpoint, const DecoderConfig& model,
                           const DataOptions& options)
    : TrainingData(text_task(checkpoint)->read(files, checkpoint, model, options)) {}

TaskScores evaluate(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options) {
  return scoring_task(model.checkpoint, data, options)->score(model, data, options);
}

TaskScores evaluate(const Checkpoint& base, const DataFiles& data, const EvaluateOptions& options,
                    const std::optional<AdapterFiles>& adapter, const LoadOptions& load, const LlopaChoice& llopa) {
  const auto task = scoring_task(base, data, options);
  auto to_score = load;
  to_score.for_training = false;
  return task->score(task->open(base, adapter, to_score, llopa), data, options);
}

Objective Task::objective(const TrainingRun& run) const {
  return {run.data, run.options.terms.empty() ? std::vector{loss(run)} : run.options.terms};
}

Task::PassSize Task::pass_size(const TrainingRun& run) const {
  const auto batch = run.options.trainer.pass_sequences();
  const auto usual = std::min(run.data.seq_len(), run.data.counts().tokens);
  const auto tokens = (batch - 1) * usual + std::max(usual, run.data.store().lengths.rbegin()->first);
  return {std::llround(static_cast<double>(tokens) * (1 + run.options.drills.value_or(0))),
          concat("A pass has ", batch, " x ", run.data.seq_len(), " tokens. Lower ",
                 batch > 1 ? "`batch_size`, and raise `grad_accum` to keep the same update; or lower " : "",
                 "`seq_len`", run.options.trainer.checkpoint_activations ? "." : ", or add `checkpoint_activations`.")};
}

TaskScores Task::score(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options) const {
  take_only({.beta = options.beta}, {});
  if (options.generate) {
    if (auto scores = score_answers(model, data, options)) return std::move(*scores);
    fail(ErrorKind::usage, "The data has no reply to answer. `generate` needs chats, or prompts with completions.");
  }
  ExampleReader examples(data, model.checkpoint, model.model->config().vocab_size);
  const auto result = evaluate(*model.model, examples, options);
  const auto bits = result.bits_per_byte();
  auto scores = prediction_scores(result);
  scores.values.update({{"bits_per_byte", bits ? Json(*bits) : Json()}, {"bytes", result.bytes}});
  if (bits) scores.summary.insert(0, concat(as_figure(*bits), " bits per byte over ", result.bytes, " bytes\n"));
  return scores;
}

std::optional<TaskScores> Task::held_out_answers(const TrainingRun& run, EvaluateOptions options) const {
  const auto& data = run.options.eval_data;
  if (!has_replies() || !data || !can_be_read_again(*data)) return std::nullopt;
  if (!options.adapter.hooks()) options.adapter = run.adapter;
  return score_answers({run.base, run.model}, *data, options);
}

void Task::refuse_generate(const EvaluateOptions& options) const {
  if (!options.generate) return;
  fail(ErrorKind::unsupported, "`generate` does not apply to the task of this model and data, ", in_quotes(name),
       ". It is for a decoder on chats or completions. Drop it.");
}

void Task::take_only(const TrainOptions& options, std::initializer_list<std::string_view> taken) const {
  struct Option {
    std::string_view name;
    bool is_set;
    const char* purpose = "predicting the next token";
  };
  const std::vector<Option> table = {
      {"drills", options.drills > 0},
      {"beta", options.beta.has_value(), "preferences"},
      {"engram.layers", options.engram.has_value()},
      {"keep", options.keep && options.retained_share() > 0},
      {"lower_k", options.llopa.lower_k.has_value()},
      {"matryoshka", !options.matryoshka.empty(), "pairs"},
      {"ngram_guide", options.ngram_guide.value_or(false)},
      {"retain", options.retained_share() > 0},
      {"specials", options.llopa.specials.has_value()},
      {"terms", !options.terms.empty()},
  };
  for (const auto& option : table) {
    if (!option.is_set || std::ranges::count(taken, option.name) > 0) continue;
    fail(ErrorKind::unsupported, '`', option.name, "` does not apply to the task of this model and data, ",
         in_quotes(name), ". It is for ", option.purpose, ". Drop it.");
  }
}

}  // namespace tokengraft
