#include "tasks/on_vectors.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/sentence_pipeline.h"

#include "embed/static_table.h"

namespace tokengraft {
namespace {

/// A pair is compared with the others of its batch, so that must not be small.
constexpr std::int64_t kDefaultPairs = 32;

SentenceHead head_for(const TrainingRun& run, TextRole role) {
  const SentenceTokenizer tokenizer(run.base, run.model->config().context, {.role = role});
  return read_sentence_head(run.base, &tokenizer);
}

/// The run's Matryoshka widths that are below the vectors' own, rising.
std::set<std::int64_t> narrower_widths(const TrainingRun& run) {
  const auto& given = run.options.matryoshka;
  if (given.empty()) return {};
  const auto whole = Embedder({run.base, run.model}, {}, run.adapter).dims();
  for (const auto width : given) {
    if (width < 1 || width > whole)
      fail(ErrorKind::usage, "`matryoshka` takes widths from 1 to the model's ", whole, ", not ", width, ".");
  }
  std::set widths(given.begin(), given.end());
  widths.erase(whole);
  return widths;
}

/// [documents, dims]. The pairs' first texts are pooled by `firsts`.
at::Tensor vectors_of(const std::shared_ptr<const Decoder>& model, const SentenceHead& firsts,
                      const SentenceHead& others, const Batch& batch, PassOptions pass, std::int64_t chunk) {
  const auto& tokens = batch.tokens;
  if (model->config().layers.empty()) return firsts.finish(mean_rows(adapted_table(*model, pass.adapter), tokens));
  if (firsts.skipped == others.skipped) return sentence_vectors(model, firsts, tokens, pass, chunk);
  // Each side leaves a prompt of its own out of the pooling, and holds a chunk's activations of its own.
  const auto first = tokens.document(0, batch.pairs);
  const auto rest = tokens.document(batch.pairs, std::ssize(tokens.lengths) - batch.pairs);
  const auto share = [&](const PackedTokens& side) {
    return std::max<std::int64_t>(1, std::min(chunk, tokens.size()) * side.size() / tokens.size());
  };
  const auto made = sentence_vectors(model, firsts, first, pass, share(first));
  if (pass.dropout_seed) pass.dropout_seed = Fingerprint().add(*pass.dropout_seed).value;
  return at::cat({made, sentence_vectors(model, others, rest, pass, share(rest))});
}

}  // namespace

TrainOptions TaskOnVectors::settled(TrainOptions options) const {
  take_only(options, {"matryoshka"});
  options.load.head = false;
  options.scores_new_tokens = false;
  return options;
}

TrainerOptions TaskOnVectors::schedule(const TrainingRun& run) const {
  if (is_static_model(run.base)) return static_schedule(run);
  auto sized = run;
  auto& batch_size = sized.options.trainer.batch_size;
  batch_size = std::min(batch_size.value_or(kDefaultPairs), run.data.size());
  return Task::schedule(sized);
}

LossTerm TaskOnVectors::loss(const TrainingRun& run) const {
  const auto sum = [firsts = head_for(run, kind_.first_role), others = head_for(run, kind_.other_role),
                    widths = narrower_widths(run), chunk = run.options.chunk_tokens,
                    loss_of = kind_.loss_of](const auto& model, const Batch& batch, const PassOptions& pass) {
    const auto mean = loss_of(batch);
    const auto loss_on = [&](const at::Tensor& some) {
      return mean(some.slice(0, 0, batch.pairs), some.slice(0, batch.pairs));
    };
    const at::Tensor vectors = vectors_of(model, firsts, others, batch, pass, chunk);
    auto total = loss_on(vectors);
    for (const auto width : widths) total = total + loss_on(vectors.narrow(1, 0, width));
    return total * batch.pairs;
  };
  return {.name = kind_.term, .count = pair_count, .sum_of_batch = sum};
}

Objective TaskOnVectors::objective(const TrainingRun& run) const {
  auto made = Task::objective(run);
  made.data.settings["pass_pairs"] = run.options.trainer.pass_sequences();
  if (const auto widths = narrower_widths(run); !widths.empty()) made.data.settings["matryoshka"] = widths;
  return made;
}

Task::PassSize TaskOnVectors::pass_size(const TrainingRun& run) const {
  if (is_static_model(run.base))
    return {0, "Each pair is compared with all the others of its batch. Lower `batch_size`."};
  // The tokens of the longest examples that a pass could hold.
  const auto& lengths = run.data.store().lengths;
  std::int64_t most = 0;
  auto left = run.options.trainer.pass_sequences();
  for (auto longest = lengths.rbegin(); longest != lengths.rend() && left > 0; left -= longest++->second)
    most += longest->first * std::min(left, longest->second);
  const auto chunk = run.options.chunk_tokens;
  return {std::min(chunk, most), concat("A chunk has up to ", chunk, " tokens. Lower `chunk_tokens` or `max_len`.")};
}

/// A static model has nothing to load.
OpenModel TaskOnVectors::open(const Checkpoint& base, const std::optional<AdapterFiles>& adapter,
                              const LoadOptions& load, const LlopaChoice& llopa) const {
  if (is_static_model(base) && adapter) fail(ErrorKind::usage, "A static model takes no `adapter`.");
  if (is_static_model(base)) return {base};
  auto headless = load;
  headless.head = false;
  return open_model(base, adapter, headless, llopa);
}

TaskScores TaskOnVectors::score(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options) const {
  take_only({.beta = options.beta}, {});
  refuse_generate(options);
  return kind_.score(model, data, options, warn);
}

Json TaskOnVectors::held_out_scores(const TrainingRun& run, const HeldOutPass& held_out) const {
  const auto& options = run.options;
  if (!options.eval_data || !can_be_read_again(*options.eval_data)) return Task::held_out_scores(run, held_out);
  const auto tell = [&](double fraction) {
    if (held_out.on_progress) held_out.on_progress(fraction);
  };
  auto loss = Task::held_out_scores(run, {held_out.trainer, held_out.data, [&](double part) { tell(part / 2); }});
  // The scoring would blame the model for what is the trainer's to report.
  if (!std::isfinite(loss.at("loss").get<double>())) return loss;
  const EvaluateOptions scoring{.seq_len = options.max_len ? options.max_len : options.seq_len,
                                .on_progress = [&](double part, const Evaluation&) { tell((1 + part) / 2); },
                                .adapter = run.adapter};
  // The run told of skipped pairs when it read them.
  auto scores = kind_.score({run.base, run.model}, *options.eval_data, scoring, [](const std::string&) {}).values;
  for (const auto* key : {"queries", "documents", "pairs", "seconds"}) scores.erase(key);
  scores.update(loss);
  return scores;
}

}  // namespace tokengraft
