#include "adapt/swap_task.h"

#include <ATen/ATen.h>

#include "tokengraft/core/trial.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/transplant.h"
#include "tokengraft/train/distill.h"
#include "tokengraft/train/examples.h"

#include "adapt/held_out.h"
#include "data/model_checksum.h"
#include "run/own_samples.h"
#include "teacher/require_teacher.h"

namespace tokengraft {
namespace {

/// Of a run with a corpus. The samples hold the chats, and the kinds of text, that the corpus may lack.
constexpr double kShareOfSamples = 0.5;

/// Loading the teacher, its first samples, and finishing its last take about as long as scoring this many tokens.
constexpr double kTokensForTeacher = 12000;

constexpr std::int64_t kHeldOutSamples = 16;
constexpr std::int64_t kHeldOutTokens = 96;
constexpr std::int64_t kDraftPrompts = 16;
constexpr std::int64_t kDraftPromptTokens = 16;
constexpr std::int64_t kDraftedTokens = 48;

void write_records(const std::vector<OrderedJson>& records, const std::filesystem::path& file) {
  std::string lines;
  for (const auto& record : records) lines += record.dump() + '\n';
  save_file(Bytes::of_text(std::move(lines)), file, {.sync = false});
}

/// Makes the first batch before the trainer's clock starts. Its samples could take all of a short budget in minutes.
Objective made_ready(Objective objective, const TrainingRun& run) {
  if (run.options.trainer.minutes && !run.options.resume) (void)objective.data.batch(std::vector<std::int64_t>{0});
  return objective;
}

}  // namespace

SwapTask::SwapTask(const Checkpoint& source, const DataFiles& corpus, const AdaptOptions& options)
    : DecoderAdaptTask(taught_task(corpus, options.training.load)->name, source, options),
      has_corpus_(corpus.source_count() > 0),
      taught_(taught_task(corpus, options.training.load)) {
  const auto& extend = options.extend;
  for (const auto& [option, is_set] : {std::pair{"count", extend.count != kChosenCount},
                                       {"scripts", !extend.scripts.empty()},
                                       {"join_marks", extend.join_marks},
                                       {"donor", extend.init.donor.has_value()},
                                       {"drills", options.training.drills > 0},
                                       {"prune", options.prune}}) {
    if (is_set)
      fail(ErrorKind::usage, '`', option, "` does not go with `tokenizer`, whose tokens the model takes as they are.");
  }
  if (is_embedding_model(source))
    fail(ErrorKind::unsupported,
         "`tokenizer` is for a model that predicts the next token. Use 'transplant', then 'train'.");
  if (!options.draft && tokenizer_of(source).size() > 0 &&
      same_bytes(tokenizer_of(source), tokenizer_of(*options.tokenizer)))
    fail(ErrorKind::usage, "The model has that `tokenizer` already, so there is nothing to learn.");
  require_teacher(teacher());
}

TrainOptions SwapTask::settled(TrainOptions options) const {
  options.teacher = teacher();
  if (has_corpus_) options.retain = options.retain.value_or(kShareOfSamples);
  options.ngram_guide.reset();
  return taught_->settled(short_decoder_run(std::move(options)));
}

TrainingData SwapTask::read(const DataFiles& files, const Checkpoint& base, const DecoderConfig& model,
                            const DataOptions& options) const {
  return taught_->read(files, base, model, options);
}

TrainerOptions SwapTask::schedule(const TrainingRun& run) const {
  return options_.draft ? drafting_schedule(run) : healing_schedule(run);
}

Objective SwapTask::objective(const TrainingRun& run) const { return made_ready(taught_->objective(run), run); }

std::optional<Objective> SwapTask::retention(const TrainingRun& run) const {
  return made_ready(taught_->retention(run).value(), run);
}

double SwapTask::tokens_to_compare() const { return DecoderAdaptTask::tokens_to_compare() + kTokensForTeacher; }

RowChoice SwapTask::rows(const Checkpoint& transplanted, const Path& /*corpus*/) const {
  if (options_.draft) return {.all = true};
  // Several markers of the donor's template may have taken over one row.
  return {.ids = untrained_chat_ids(transplanted)};
}

Json SwapTask::settings() const {
  return {{"model_checksum", model_checksum(source_)},
          {"tokenizer", concat(std::hex, model_checksum(*options_.tokenizer))},
          {"draft", options_.draft}};
}

void SwapTask::write_probes(const Path& folder) const {
  const bool needs_text = !std::filesystem::exists(held_out_part(folder));
  if (!needs_text && !options_.draft) return;
  const auto model = load_model(teacher(), source_load());
  const auto tokenizer = load_tokenizer(teacher());
  const OwnSamples writer(model, teacher(), {});
  const auto seed = ~(options_.training.trainer.seed + 1);  // Of no lot that trains, and of no other probe.
  std::vector<OrderedJson> records;
  if (needs_text) {
    for (const auto& ids : writer.texts(kHeldOutSamples, kHeldOutTokens, seed))
      records.push_back({{"text", tokenizer.decode(ids, {.skip_special_tokens = true})}});
    write_records(std::exchange(records, {}), held_out_part(folder));
  }
  if (!options_.draft) return;

  auto prompts = writer.questions(kDraftPrompts, kDraftPromptTokens, seed);
  if (prompts.empty()) {
    for (auto& ids : writer.texts(kDraftPrompts, kDraftPromptTokens, seed)) prompts.push_back({std::move(ids)});
  }
  const auto context = stored_config(source_).context;
  for (auto& prompt : prompts)
    prompt.ids.resize(std::min(std::ssize(prompt.ids), std::min(context, model->config().context) - 1));
  const auto answers = generate_all(
      *model, prompts,
      {.steps = kDraftedTokens, .sampling = {.temperature = 0}, .end_ids = boundary_ids(teacher(), tokenizer).end_ids});
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    auto ids = prompts[i].ids;
    ids.insert(ids.end(), answers[i].ids.begin(), answers[i].ids.end());
    ids.resize(std::min(std::ssize(ids), context));
    auto labels = ids;
    std::fill_n(labels.begin(), prompts[i].ids.size(), kNoLabel);
    records.push_back({{"input_ids", ids}, {"labels", labels}});
  }
  write_records(records, folder / kAnswersFile);
}

VocabEdit SwapTask::plan(const Path& folder) {
  const auto& donor = *options_.tokenizer;
  const auto graft = [&](const InitOptions& chosen, const Corpus&) {
    return transplant(source_, donor,
                      {.init = chosen, .multiple_of = options_.extend.multiple_of, .draft = options_.draft});
  };
  auto init = options_.extend.init;
  init.seed = options_.training.trainer.seed;
  Corpus text;
  if (has_corpus_) text.files.push_back(training_part(folder));
  auto edit = plan_edit(source_, text, init, graft, {.load = source_load()});
  if (!init.is("auto") || donor.tensors.empty() || edit.added.empty()) return edit;

  // The donor's rows are much the better start, unless the new tokens are unlike all that are shared.
  init.method = "linear";
  const auto mapped = unless_refused([&] { return graft(init, text); });
  const auto bits = [&](const VocabEdit& tried) {
    HeldOutScore score;
    judge(score, apply(tried, source_), held_out_part(folder), source_load(), std::nullopt);
    return score.bits_per_byte;
  };
  return mapped && bits(*mapped) < bits(edit) ? *mapped : edit;
}

double SwapTask::acceptance(const Checkpoint& draft, const Path& folder, const LoadOptions& load) {
  const at::NoGradGuard no_grad;
  const auto model = load_model(draft, load);
  ExampleReader answers(folder / kAnswersFile, draft, model->config().vocab_size);
  const Pass pass(model, read_batch(answers));
  std::vector<at::Tensor> guesses;
  for (const auto& states : pass.labelled_hidden().split(kDraftedTokens))
    guesses.push_back(model->logits(states).argmax(1));
  const auto& labels = pass.batch().labels;
  return at::cat(guesses).cpu().eq(labels.masked_select(labels.ne(kNoLabel))).to(at::kDouble).mean().item<double>();
}

}  // namespace tokengraft
