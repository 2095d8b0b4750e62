#include "tokengraft/train/adapt.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/surgery/prune.h"
#include "tokengraft/surgery/report.h"
#include "tokengraft/train/distill.h"
#include "tokengraft/train/embedder.h"
#include "tokengraft/train/merge.h"

#include "adapt/adapt_report.h"
#include "adapt/readable_text.h"
#include "adapt/recipe.h"
#include "adapt/run_record.h"
#include "adapt/side_effects.h"
#include "loop/stopwatch.h"
#include "run/run_folder.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// Comparing the two models takes about as long as scoring this many tokens, and choosing what to prune by as that
/// many.
constexpr double kTokensToCompare = 6000;
constexpr double kTokensToPrune = 12000;
constexpr const char* kKeptFolder = "kept";

/// One call of `adapt`, a stage at a time.
class Adaptation {
 public:
  Adaptation(Checkpoint base, DataFiles corpus, const fs::path& folder, const AdaptOptions& options)
      : base_(std::move(base)),
        corpus_(std::move(corpus)),
        options_(options),
        embeds_(is_embedding_model(base_)),
        training_(embeds_ ? with_embedding_recipe(options, base_) : options.training),
        saving_{.force = training_.write.force, .sync = training_.write.sync} {
    if (folder.empty()) fail(ErrorKind::usage, "The output path is empty.");
    // As it was typed, since the run's files name it.
    auto plain = folder.lexically_normal();
    if (plain == "." || plain.string().ends_with("..") || plain.string().ends_with("../"))
      plain = fs::absolute(plain).lexically_normal();
    folder_ = plain.has_filename() ? plain : plain.parent_path();
    run_ = fs::path(folder_) += ".run";
    report_ = fs::path(folder_) += ".report.html";
    base_.other_sources.insert(base_.other_sources.end(), corpus_.paths.begin(), corpus_.paths.end());
    if (training_.keep)
      base_.other_sources.insert(base_.other_sources.end(), training_.keep->paths.begin(), training_.keep->paths.end());
    if (options.extend.init.donor) base_.other_sources.push_back(options.extend.init.donor->path);
    if (training_.eval_data) base_.other_sources.push_back(*training_.eval_data);
    resumes_ = training_.resume && RunRecord::is_in(run_);
  }

  AdaptResult run() {
    check();
    resumes_ ? take_up() : prepare();
    const auto extended = Checkpoint::open(run_ / "extended");
    AdaptResult result{.old_rows = record_.old_rows,
                       .new_rows = extended.tensor(find_input_table(extended).name).shape()[0],
                       .added = record_.added,
                       .held_out_bytes = static_cast<std::int64_t>(fs::file_size(run_ / split_.held_out)),
                       .before = record_.before,
                       .untrained = record_.untrained,
                       .run_folder = run_};
    stage("Training");
    result.training = train(extended, run_ / split_.training, run_ / "adapter", training_options(extended));
    if (!result.training.stopped) finish(extended, result);
    return result;
  }

 private:
  void stage(const char* name) const {
    if (options_.on_stage) options_.on_stage(name);
  }

  [[nodiscard]] std::int64_t context() const { return read_decoder_config(base_.config()).context; }

  void check() const {
    const auto& trainer = training_.trainer;
    if (!trainer.steps && !trainer.minutes && !trainer.epochs)
      fail(ErrorKind::usage, "Give a budget: `minutes=M` or `steps=N`.");
    if (corpus_.records) fail(ErrorKind::unsupported, "adapt reads its corpus from files, so that it can resume.");
    if (trainer.group != nullptr || training_.start_from || has_own_adapter(base_))
      fail(ErrorKind::unsupported, "adapt runs in one process, from a model with no adapter. Use extend and train.");
    training_.validate();
    (void)training_.data.seq_len_for(context());
    require_utf8(options_.sample, "The report's sample text");
    RunFolder earlier(run_ / "adapter", training_.write);
    earlier.lock();
    if (!training_.resume && !saving_.force && RunRecord::is_in(run_) && earlier.holds_weights())
      fail(ErrorKind::usage, run_, " holds a run already. Pass `resume` to go on with it, or `force` to replace it.");
    check_target(folder_, base_, {.force = saving_.force || (resumes_ && fs::is_directory(folder_))});
    // `force` was given for the model's folder, and is no licence to delete a folder that is not ours.
    if (!RunRecord::is_in(run_) && fs::exists(run_))
      fail(ErrorKind::usage, "adapt keeps its work in ", run_,
           ", which holds something else. Move it, or choose another output.");
    if (!resumes_) check_target(run_, {.force = true}, base_.sources());
    if (!resumes_) check_target(report_, training_.write, base_.sources());
    if (training_.resume && !resumes_) warn(concat("There is no saved run in ", run_, ", so this one starts afresh."));
  }

  [[nodiscard]] Json settings() const {
    const auto& extend = options_.extend;
    Json all = {{"text", split_.fingerprint},          {"--count", extend.count},      {"--script", extend.scripts},
                {"--multiple-of", extend.multiple_of}, {"--init", extend.init.method}, {"--seed", extend.init.seed}};
    if (kept_ || record_.settings.contains("--keep")) all["--keep"] = kept_ ? kept_->fingerprint : "";
    return all;
  }

  [[nodiscard]] VocabEdit plan(const Corpus& text) const {
    const auto learn = [&](const InitOptions& init, const Corpus& corpus) {
      auto options = options_.extend;
      options.init = init;
      return extend(base_, corpus, options);
    };
    return plan_edit(base_, text, options_.extend.init, learn, {.load = training_.load});
  }

  /// Only release 0.1 named the model among the settings.
  [[nodiscard]] bool from_first_release() const { return record_.settings.contains("model"); }

  /// Reads the saved run, and refuses if what it began from, or what it wrote, has changed.
  void take_up() {
    record_ = RunRecord::read(run_);
    // Release 0.1's copy of the corpus may hold a wrong reading.
    std::optional<StagedOutput> reread;
    if (from_first_release()) fs::create_directories(reread.emplace(run_ / "corpus", WriteOptions()).path());
    split_ = split_corpus(corpus_, training_.eval_data, reread ? reread->path() : fs::path(),
                          from_first_release() ? kFirstHeldOutBytes : kHeldOutBytes);
    if (training_.keep) kept_ = split_kept(*training_.keep, {});
    const bool misread = reread && split_.revised && record_.settings["text"] != split_.fingerprint;
    if (misread) record_.settings["text"] = split_.fingerprint;
    record_.require_settings(settings());

    const auto extended = Checkpoint::open(run_ / "extended");
    record_.require_base(base_, extended);
    require_own_output(extended);
    if (!misread) return;
    for (const auto& name : {split_.training, split_.held_out}) fs::rename(reread->path() / name, run_ / name);
    warn("The release that started this run read its corpus differently. It goes on with the right reading.");
  }

  /// Without `force`, a run replaces only the model and the report that it wrote itself.
  void require_own_output(const Checkpoint& extended) const {
    check_target(report_, {.force = saving_.force || !record_.written.empty()}, base_.sources());
    if (saving_.force || !fs::exists(folder_ / "config.json") || record_.wrote(folder_, extended)) return;
    fail(ErrorKind::usage, folder_,
         " holds a model that this run did not write. Move it, or add `force` to replace it.");
  }

  /// Everything before training. The run's folder appears only when all of it is done.
  void prepare() {
    StagedOutput staged(run_, {.force = true, .sync = saving_.sync});
    const auto& folder = staged.path();
    fs::create_directories(folder);
    stage("Reading the corpus");
    split_ = split_corpus(corpus_, training_.eval_data, folder);
    if (training_.keep) {
      fs::create_directory(folder / kKeptFolder);
      kept_ = split_kept(*training_.keep, folder / kKeptFolder);
    }
    // What training would refuse of the model or the adapter is refused now, not after the scores.
    const auto model = embeds_ ? Embedder(base_).model() : load_model(base_);
    if (training_.adapter.lora) attach(model, training_.adapter);

    stage("Learning tokens");
    const auto readable = folder / "readable.txt";
    const bool has_unknown = embeds_ && copy_readable_text(base_, folder / split_.training, readable);
    const auto edit = plan(Corpus{{has_unknown ? readable : folder / split_.training}});
    fs::remove(readable);
    const Stopwatch saving;
    save(apply(edit, base_), folder / "extended", {.sync = saving_.sync});
    const double to_save = saving.seconds();

    stage("Scoring the model before training");
    record_ = {.settings = settings(), .old_rows = edit.old_rows, .added = edit.added};
    record_.before = score_held_out(base_, base_, folder / split_.held_out, training_.load);
    const Stopwatch scoring;
    record_.untrained =
        score_held_out(Checkpoint::open(folder / "extended"), base_, folder / split_.held_out, training_.load);
    // Still to come: one more score and the comparison; and merge, doctor and the report, which each pass over the
    // weights.
    const double later_tokens = embeds_ ? 0 : kTokensToCompare + (options_.prune && !kept_ ? kTokensToPrune : 0);
    const double later_scores =
        1 + later_tokens / static_cast<double>(std::max<std::int64_t>(record_.untrained.tokens, 500));
    record_.other_seconds = clock_.seconds() + later_scores * scoring.seconds() + 5 * to_save;
    record_.write(folder, training_.write);
    staged.commit({"adapt.json", "training.txt", "training.jsonl", "held-out.txt", "held-out.jsonl", "extended",
                   "adapter", kKeptFolder});
  }

  [[nodiscard]] TrainOptions training_options(const Checkpoint& extended) const {
    auto options = embeds_ ? training_
                           : with_recipe(from_first_release() ? with_first_recipe(training_, context()) : training_,
                                         extended, sample_sentence(run_ / split_.held_out));
    if (kept_) options.keep = run_ / kKeptFolder / kept_->training;
    options.new_rows = true;
    options.data.was_misread = from_first_release() && split_.revised;
    options.scores_new_tokens = false;  // Bits per byte judge a language better.

    options.eval_data.reset();
    options.eval_every.reset();
    options.resume = resumes_ && !logged_losses(run_ / "adapter").empty();
    options.write.force = true;
    if (auto& minutes = options.trainer.minutes) {
      constexpr double kInSteps = 0.98;  // The rest goes on reading the data and on checkpoints.
      const double left = (*minutes - record_.other_seconds / 60) * kInSteps;
      if (left < *minutes / 4) {
        warn(concat("All but training takes about ", std::llround(record_.other_seconds),
                    " seconds, so this run will pass its budget. Training gets a quarter of it."));
      }
      minutes = std::max(left, *minutes / 4);
    }
    return options;
  }

  void write_model(Checkpoint extended, const fs::path& folder, AdaptResult& result) const {
    record_step(extended, base_, concat("Added ", result.added.size(), " tokens, learned from a corpus."));
    std::optional<StagedOutput> unpruned;
    if (options_.prune) unpruned.emplace(run_ / "unpruned", WriteOptions());
    result.merging = merge(extended, AdapterFiles::open(run_ / "adapter"), unpruned ? unpruned->path() : folder,
                           {.dtype = options_.stored_dtype, .save = {.sync = saving_.sync && !unpruned}});
    if (!unpruned) return;
    stage("Pruning");
    Corpus used{{run_ / split_.training}};
    if (kept_) used.files.push_back(run_ / kKeptFolder / kept_->training);
    if (!kept_) used.texts = own_texts(base_, training_.load, training_.trainer.seed);
    PruneOptions pruning{used};
    for (const auto& token : result.added) pruning.keep_ids.push_back(token.second);
    const auto merged = Checkpoint::open(unpruned->path());
    const auto edit = prune(merged, pruning);
    save(apply(edit, merged), folder, {.sync = saving_.sync});
    result.new_rows = edit.new_rows();
    const auto new_ids = edit.old_to_new();
    for (auto& token : result.added) token.second = new_ids[token.second];
  }

  /// The result holds the rounded weights that trained, and 4 bits again would round most of the LoRA away.
  [[nodiscard]] LoadOptions result_load() const {
    auto load = training_.load;
    if (load.weights == Quantization::q4) load.weights = Quantization::q8;
    return load;
  }

  [[nodiscard]] std::string sample() const {
    return options_.sample.empty() ? sample_sentence(run_ / split_.held_out) : options_.sample;
  }

  [[nodiscard]] SideEffects compare(const Checkpoint& model, const AdaptResult& result) const {
    const auto kept = kept_ ? std::optional(run_ / kKeptFolder / kept_->held_out) : std::nullopt;
    const auto probes = choose_probes(base_, kept, sample(), training_.load, training_.trainer.seed);
    const auto before = respond(base_, probes, training_.load);
    const auto after = respond(model, probes, result_load());
    SideEffects effects{before.bits_per_byte, after.bits_per_byte};
    for (std::size_t i = 0; i < probes.prompts.size(); ++i)
      effects.answers.push_back({probes.prompts[i], before.answers[i], after.answers[i]});
    const auto seconds = [](const HeldOutScore& score, const Responses& speed) {
      return std::max(static_cast<double>(score.tokens) * speed.seconds_per_token, 1e-9);
    };
    effects.writing_speedup = seconds(result.before, before) / seconds(*result.after, after);
    return effects;
  }

  /// Merges, and judges the very files that are then moved into place.
  void finish(const Checkpoint& extended, AdaptResult& result) {
    stage("Merging");
    StagedOutput staged(folder_, {.force = saving_.force || resumes_, .sync = saving_.sync});
    write_model(extended, staged.path(), result);
    const auto model = Checkpoint::open(staged.path());
    stage("Scoring the result");
    result.after = score_held_out(model, base_, run_ / split_.held_out, result_load());
    if (!embeds_) {
      stage("Comparing it with the source");
      result.effects = compare(model, result);
    }
    stage("Checking it, and writing the report");
    result.findings = doctor(model);
    auto shown = report_of(result, kept_.has_value());
    shown.title =
        concat(fs::path(base_.name).filename().string(), ", adapted to ", corpus_.paths.front().filename().string());
    shown.sample = sample();
    const auto report = Bytes::of_text(report_html(model, shown));

    require_own_output(extended);
    const bool has_inner_report = resumes_ && record_.written.empty() && from_first_release();
    record_.written.push_back(model_checksum(model));
    const WriteOptions replacing{.force = true, .sync = saving_.sync};
    record_.write(run_, replacing);
    result.report_file = report_;
    save_file(report, report_, replacing);
    staged.commit(has_inner_report ? std::set<std::string>{kInnerReportFile} : std::set<std::string>());
  }

  Stopwatch clock_;
  Checkpoint base_;
  DataFiles corpus_;
  const AdaptOptions& options_;
  bool embeds_;
  TrainOptions training_;
  SaveOptions saving_;
  fs::path folder_;
  fs::path run_;
  fs::path report_;
  bool resumes_ = false;
  SplitCorpus split_;
  std::optional<SplitCorpus> kept_;
  RunRecord record_;
};

}  // namespace

AdaptResult adapt(const Checkpoint& base, const DataFiles& corpus, const fs::path& folder,
                  const AdaptOptions& options) {
  try {
    return Adaptation(base, corpus, folder, options).run();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, printable(error.what()));
  }
}

}  // namespace tokengraft
