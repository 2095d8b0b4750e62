#include "tokengraft/train/adapt.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/gguf.h"
#include "tokengraft/io/gguf_rewrite.h"
#include "tokengraft/io/load_model.h"
#include "tokengraft/io/model_card.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/prune.h"
#include "tokengraft/surgery/report.h"
#include "tokengraft/train/distill.h"
#include "tokengraft/train/merge.h"

#include "adapt/adapt_task.h"
#include "adapt/run_record.h"
#include "adapt/swap_task.h"
#include "loop/plan.h"
#include "loop/stopwatch.h"
#include "migrations/adapt_run.h"
#include "run/run_folder.h"
#include "run/set_up.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

/// Choosing what to prune by takes about as long as scoring this many tokens.
constexpr double kTokensToPrune = 12000;
constexpr const char* kKeptFolder = "kept";
constexpr const char* kFurtherFolder = "eval-data";

/// One call of `adapt`, a stage at a time.
class Adaptation {
 public:
  Adaptation(Checkpoint base, DataFiles corpus, const fs::path& folder, const AdaptOptions& options)
      : base_(std::move(base)),
        corpus_(std::move(corpus)),
        options_(options),
        training_(options.training),
        saving_{.force = training_.write.force, .sync = training_.write.sync} {
    choose_task();
    if (folder.empty()) fail(ErrorKind::usage, "The output path is empty.");
    folder_ = plain_folder(folder);  // Not the whole path, since the run's files name it.
    run_ = fs::path(folder_) += ".run";
    report_ = report_beside(folder_);
    for (const auto& read : {std::optional(corpus_), training_.keep, training_.eval_data}) {
      if (read) base_.other_sources.insert(base_.other_sources.end(), read->paths.begin(), read->paths.end());
    }
    if (options.extend.init.donor) base_.other_sources.push_back(options.extend.init.donor->path);
    if (options.tokenizer) base_.other_sources.push_back(options.tokenizer->path);
    if (training_.eval_data) eval_data_ = each_source(*training_.eval_data);
    resumes_ = training_.resume && RunRecord::is_in(run_);
  }

  AdaptResult run() {
    check();
    resumes_ ? take_up() : prepare();
    warn_of_seen_text();
    const auto extended = Checkpoint::open(run_ / extended_name());
    AdaptResult result{.old_rows = record_.old_rows,
                       .new_rows = extended.tensor(find_input_table(extended).name).shape()[0],
                       .added = record_.added,
                       .held_out_bytes = static_cast<std::int64_t>(fs::file_size(held_out_part(run_))),
                       .before = record_.before,
                       .untrained = record_.untrained,
                       .run_folder = run_,
                       .transplanted = swap_ != nullptr,
                       .judged_on_samples = !has_corpus() && eval_data_.empty()};
    stage("Training");
    task_->sample = sample_sentence(held_out_part(run_));
    const auto data = has_corpus() ? DataFiles(training_part(run_)) : corpus_;
    result.training = train(*task_, RunStart::of(extended, training_options(extended)), data, run_ / "adapter");
    if (!result.training.stopped) finish(extended, result);
    if (result.got_worse())
      warn("The model got worse on the held-out text. To train longer, add `resume` and give a larger budget.");
    return result;
  }

 private:
  [[nodiscard]] bool has_corpus() const { return corpus_.source_count() > 0; }

  [[nodiscard]] bool writes_gguf() const { return flat_format(folder_) == "gguf"; }

  /// A GGUF file trains in its own blocks, so it stays one.
  [[nodiscard]] const char* extended_name() const { return base_.gguf ? "extended.gguf" : "extended"; }

  void choose_task() {
    if (training_.teacher) fail(ErrorKind::usage, "adapt chooses its own teacher. `teacher` is for 'train'.");
    if (training_.patience) fail(ErrorKind::usage, "adapt scores only before and after. `patience` is for 'train'.");
    if (is_static_model(base_)) {
      fail(ErrorKind::unsupported, "adapt needs a model with layers, and this is a static model. 'extend' adds tokens ",
           "to it, and 'train' trains it on pairs or translations. Or adapt its teacher, and make it anew from that.");
    }
    if (base_.gguf) (void)stored_config(base_);  // It says why a file cannot be run.
    if (options_.tokenizer) {
      task_ = swap_ = std::make_shared<SwapTask>(base_, corpus_, options_);
      return;
    }
    if (options_.draft) fail(ErrorKind::usage, "`draft` needs `tokenizer`, the model to draft for.");
    if (!has_corpus()) fail(ErrorKind::usage, "`corpus` is required, unless the model takes another's `tokenizer`.");
    task_ = is_embedding_model(base_) ? vector_task(base_, options_) : language_task(base_, options_);
  }

  /// The corpus may be a pipe, so only its copy in `folder` tells whether it holds translations.
  void follow_corpus(const fs::path& folder) {
    if (!has_corpus() || !holds_translations(training_part(folder))) return;
    if (swap_ || !is_embedding_model(base_)) {
      fail(ErrorKind::unsupported, "Translations teach a language to an embedding model that keeps its tokenizer. ",
           "To learn from them as plain text, pass `columns` text=translation.");
    }
    task_ = translation_task(base_, options_);
    if (holds_translations(held_out_part(folder))) return;
    fail(ErrorKind::usage, "The first `eval_data` judges the result, so it must hold translations as the corpus does. ",
         "Give other text after it.");
  }

  void stage(const char* name) const {
    if (options_.on_stage) options_.on_stage(name);
  }

  [[nodiscard]] std::int64_t count() const {
    return options_.extend.count == kChosenCount ? ExtendOptions().count : options_.extend.count;
  }

  void check() const {
    const auto& trainer = training_.trainer;
    if (!trainer.steps && !trainer.minutes && !trainer.epochs)
      fail(ErrorKind::usage, "Give a budget: `minutes=M` or `steps=N`.");
    if (trainer.group != nullptr || training_.start_from || has_own_adapter(base_))
      fail(ErrorKind::unsupported, "adapt runs in one process, from a model with no adapter. Use extend and train.");
    training_.validate();
    (void)reading_of(task_->settled(training_)).seq_len_for(read_decoder_config(base_.config()).context);
    require_utf8(options_.sample, "The report's sample text");
    RunFolder earlier(run_ / "adapter", training_.write);
    earlier.lock();
    if (!training_.resume && !saving_.force && RunRecord::is_in(run_) && earlier.holds_weights())
      fail(ErrorKind::usage, run_, " holds a run already. Pass `resume` to go on with it, or `force` to replace it.");
    require_quantizable(folder_, options_.quantization);
    if (writes_gguf()) {
      check_target(folder_, {.force = saving_.force || resumes_}, base_.sources());
    } else {
      check_target(folder_, base_, {.force = saving_.force || (resumes_ && fs::is_directory(folder_))});
    }
    // `force` was given for the model's folder, and is no licence to delete a folder that is not ours.
    if (!RunRecord::is_in(run_) && fs::exists(run_))
      fail(ErrorKind::usage, "adapt keeps its work in ", run_,
           ", which holds something else. Move it, or choose another output.");
    if (!resumes_) check_target(run_, {.force = true}, base_.sources());
    if (!resumes_) check_target(report_, training_.write, base_.sources());
    if (training_.resume && !resumes_) warn(concat("There is no saved run in ", run_, ", so this one starts afresh."));
  }

  void require_scorable(const fs::path& copy, const std::string& name) const try {
    Corpus{{copy}}.for_each_passage([](const Passage&) {});
    if (holds_translations(copy) && !task_->takes_translations())
      fail(ErrorKind::usage,
           "It holds translations, and the corpus does not. `columns` text=translation reads one side.");
    task_->require_scorable(copy);
  } catch (const Error& error) {
    std::string cause = error.what();
    // The user knows nothing of the copy, which has a line for each record.
    const auto path = in_quotes(copy.string());
    for (const auto& [start, plain] : {std::pair{path + " line", "Record"}, {"The corpus " + path, "It"}}) {
      if (cause.starts_with(start)) cause.replace(0, start.size(), plain);
    }
    fail(error.kind(), name, " is no text to judge by. ", cause);
  }

  /// Copies the sources of `eval_data` after the first. They are only scored, so a resumed run may have others.
  void read_further_texts(const fs::path& folder) {
    const auto copies = folder / kFurtherFolder;
    check_target(copies, {.force = true}, base_.sources());
    fs::remove_all(copies);
    for (std::size_t i = 1; i < eval_data_.size(); ++i) {
      fs::create_directory(copies);
      const auto copy = copy_whole(eval_data_[i], copies, concat(i + 1));
      require_scorable(copy, eval_data_[i].source_name(0));
      further_.push_back(run_ / kFurtherFolder / copy.filename());
    }
  }

  void warn_of_seen_text() const {
    for (std::size_t i = 0; i < eval_data_.size() && has_corpus(); ++i) {
      if (is_mostly_in(i == 0 ? held_out_part(run_) : further_[i - 1], training_part(run_)))
        warn(concat(eval_data_[i].source_name(0),
                    " is mostly text that the corpus has too, so it will score too well."));
    }
  }

  /// Copies the texts into `folder`, unless it is empty, and gives all that shapes the extended model.
  [[nodiscard]] Json read_texts(const fs::path& folder) {
    const auto& extend = options_.extend;
    const auto held_out = eval_data_.empty() ? std::nullopt : std::optional(eval_data_.front());
    const auto text = split_corpus(corpus_, held_out, folder, ", or text to judge by with `eval_data`");
    if (!folder.empty()) follow_corpus(folder);
    if (!folder.empty() && (held_out || has_corpus()))
      require_scorable(held_out_part(folder), held_out ? held_out->source_name(0) : "The end of the corpus");
    const auto kept = folder.empty() || !training_.keep ? fs::path() : folder / kKeptFolder;
    if (!kept.empty()) fs::create_directory(kept);
    Json settings = {{"corpus", text},
                     {"keep", training_.keep ? split_corpus(*training_.keep, std::nullopt, kept) : ""},
                     {"count", count()},
                     {"scripts", extend.scripts},
                     {"join_marks", extend.join_marks ? Json(true) : Json()},
                     {"multiple_of", extend.multiple_of},
                     {"init", extend.init.method},
                     {"seed", training_.trainer.seed}};
    if (!has_corpus()) settings["eval_data"] = std::exchange(settings["corpus"], "");
    if (swap_) settings.update(swap_->settings());
    return settings;
  }

  /// Before training, on the held-out text in `folder`.
  [[nodiscard]] HeldOutScore score(const Checkpoint& model, const fs::path& folder,
                                   const std::optional<Lora>& lora = std::nullopt) const {
    auto result = count_tokens(model, held_out_part(folder));
    task_->judge(result, model, held_out_part(folder), task_->source_load(), lora);
    return result;
  }

  /// The tokens of each further text, for the source and for `model`.
  [[nodiscard]] std::vector<EvalScores> count_further(const Checkpoint& model) const {
    std::vector<EvalScores> counts;
    for (const auto& text : further_)
      counts.push_back({.before = count_tokens(base_, text), .after = count_tokens(model, text)});
    return counts;
  }

  [[nodiscard]] VocabEdit plan(const Corpus& text) const {
    const auto learn = [&](const InitOptions& chosen, const Corpus& corpus) {
      auto options = options_.extend;
      options.count = count();
      options.init = chosen;
      return task_->learn(corpus, options);
    };
    auto init = options_.extend.init;
    init.seed = training_.trainer.seed;
    return plan_edit(base_, text, init, learn, {.load = task_->source_load()});
  }

  /// Reads the saved run, and refuses if what it began from, or what it wrote, has changed.
  void take_up() {
    auto settings = read_texts({});
    if (options_.extend.count == kChosenCount) settings.erase("count");  // The run keeps the tokens that it has.
    record_ = RunRecord::read(run_, settings, folder_);
    require_same_plan(record_.settings, settings);
    if (record_.settings.contains("tokenizer") && !swap_) fail_to_resume("`tokenizer`");
    if (!swap_) record_.require_base(base_, Checkpoint::open(run_ / extended_name()));
    require_own_output();
    follow_corpus(run_);
    read_further_texts(run_);
  }

  /// Without `force`, a run replaces only the model and the report that it wrote itself.
  void require_own_output() const {
    check_target(report_, {.force = saving_.force || !record_.written.empty()}, base_.sources());
    if (saving_.force || !fs::exists(writes_gguf() ? folder_ : folder_ / "config.json")) return;
    if (std::ranges::count(record_.written, model_checksum(Checkpoint::open(folder_))) > 0) return;
    fail(ErrorKind::usage, folder_,
         " holds a model that this run did not write. Move it, or add `force` to replace it.");
  }

  [[nodiscard]] VocabEdit learn_tokens(const fs::path& folder) const {
    stage("Learning tokens");
    const auto readable = folder / "readable.txt";
    auto edit = plan(new_text_in(task_->learnable(training_part(folder), readable)));
    fs::remove(readable);
    return edit;
  }

  [[nodiscard]] VocabEdit plan_transplant(const fs::path& folder) const {
    stage("Transplanting the tokenizer");
    swap_->write_probes(folder);
    return swap_->plan(folder);
  }

  /// Everything before training. The run's folder appears only when all of it is done.
  void prepare() {
    StagedOutput staged(run_, {.force = true, .sync = saving_.sync});
    const auto& folder = staged.path();
    fs::create_directories(folder);
    if (has_corpus()) stage("Reading the corpus");
    const auto settings = read_texts(folder);
    read_further_texts(folder);

    const auto edit = swap_ ? plan_transplant(folder) : learn_tokens(folder);
    const Stopwatch saving;
    save(apply(edit, base_), folder / extended_name(), {.sync = saving_.sync});
    const double to_save = saving.seconds();
    const auto extended = Checkpoint::open(folder / extended_name());
    if (writes_gguf() && !base_.gguf) (void)gguf_bytes(extended);  // Its refusals must come before the training.

    stage("Scoring the model before training");
    record_ = {.settings = settings, .old_rows = edit.old_rows, .added = edit.added};
    if (options_.extend.count == kChosenCount && is_embedding_model(base_))
      record_.settings["count"] = edit.added.size();
    record_.before = score(base_, folder, task_->settled(training_).lora);
    const Stopwatch scoring;
    record_.untrained = score(extended, folder);
    record_.seconds_per_token =
        scoring.seconds() / static_cast<double>(std::max<std::int64_t>(record_.untrained.tokens, 500));
    // Still to come: one more score and the comparison; and merge, doctor and the report, which each pass over the
    // weights.
    const double later_tokens = task_->tokens_to_compare() + (options_.prune && !training_.keep ? kTokensToPrune : 0);
    record_.other_seconds =
        clock_.seconds() + scoring.seconds() + later_tokens * record_.seconds_per_token + 5 * to_save;
    record_.write(folder, training_.write);
    staged.commit({"adapt.json", "training.txt", "training.jsonl", "held-out.txt", "held-out.jsonl", "extended",
                   "extended.gguf", "adapter", kKeptFolder, kFurtherFolder, SwapTask::kAnswersFile});
  }

  [[nodiscard]] TrainOptions training_options(const Checkpoint& extended) const {
    auto options = training_;
    if (options.keep) options.keep = training_part(run_ / kKeptFolder);
    if (!options.rows) options.rows = task_->rows(extended, training_part(run_));
    options.callbacks.on_start = [this](const Adapter& adapter, const TrainingData& data) {
      task_->start(adapter, data);
      if (const auto& tell = training_.callbacks.on_start) tell(adapter, data);
    };
    options.rows->added = !swap_ || !record_.added.empty();
    if (options.rows->empty()) options.lora = task_->settled(options).lora;
    options.eval_data.reset();
    options.eval_every.reset();
    options.writes_report = false;
    options.resume = resumes_ && !logged_losses(run_ / "adapter").empty();
    options.write.force = true;
    if (auto& minutes = options.trainer.minutes) {
      constexpr double kInSteps = 0.98;  // The rest goes on reading the data and on checkpoints.
      double other_seconds = record_.other_seconds;
      for (const auto& text : count_further(extended))
        other_seconds += static_cast<double>(text.before.tokens + text.after.tokens) * record_.seconds_per_token;
      const double left = (*minutes - other_seconds / 60) * kInSteps;
      if (left < *minutes / 4) {
        warn(concat("All but training takes about ", std::llround(other_seconds),
                    " seconds, so this run will pass its budget. Training gets a quarter of it."));
      }
      minutes = std::max(left, *minutes / 4);
    }
    return options;
  }

  void write_model(Checkpoint extended, const fs::path& folder, AdaptResult& result) const {
    record_step(extended, base_,
                swap_ ? concat("Took another tokenizer, with ", result.added.size(), " new tokens.")
                      : concat("Added ", result.added.size(), " tokens, learned from a corpus."));
    std::optional<StagedOutput> unpruned;
    if (options_.prune)
      unpruned.emplace(run_ / (stays_gguf(base_, folder) ? "unpruned.gguf" : "unpruned"), WriteOptions());
    const bool converts_last = unpruned && writes_gguf() && !base_.gguf;
    result.merging = merge(extended, AdapterFiles::open(run_ / "adapter"), unpruned ? unpruned->path() : folder,
                           {.dtype = options_.stored_dtype,
                            .save = {.sync = saving_.sync && !unpruned},
                            .quantization = converts_last ? GgufQuantization::none : options_.quantization});
    if (!unpruned) return;
    stage("Pruning");
    Corpus used{{training_part(run_)}};
    if (training_.keep) used.files.push_back(training_part(run_ / kKeptFolder));
    if (!training_.keep) used.texts = own_texts(base_, task_->source_load(), training_.trainer.seed);
    PruneOptions pruning{used};
    for (const auto& token : result.added) pruning.keep_ids.push_back(token.second);
    const auto merged = Checkpoint::open(unpruned->path());
    const auto edit = prune(merged, pruning);
    if (converts_last) {
      convert(apply(edit, merged), folder, {.write = {.sync = saving_.sync}, .quantization = options_.quantization});
      result.merging.stored_type = gguf_table_type(Checkpoint::open(folder));
    } else {
      save(apply(edit, merged), folder, {.sync = saving_.sync});
    }
    result.new_rows = edit.new_rows();
    const auto new_ids = edit.old_to_new();
    for (auto& token : result.added) token.second = new_ids[token.second];
  }

  void judge_result(const Checkpoint& model, AdaptResult& result) const {
    JudgedTexts texts{.held_out = held_out_part(run_), .further = further_};
    if (training_.keep) texts.kept = held_out_part(run_ / kKeptFolder);
    result.after = count_tokens(model, texts.held_out);
    result.others = count_further(model);
    task_->judge_result(result, model, texts);
    if (eval_data_.empty()) return;
    result.others.insert(result.others.begin(), {.before = result.before, .after = *result.after});
    const auto& files = training_.eval_data->paths;
    for (std::size_t i = 0; i < files.size(); ++i) result.others[i].file = files[i];
  }

  /// Merges, and judges the very files that are then moved into place.
  void finish(const Checkpoint& extended, AdaptResult& result) {
    stage("Merging");
    StagedOutput staged(folder_, {.force = saving_.force || resumes_, .sync = saving_.sync});
    write_model(extended, staged.path(), result);
    const auto model = Checkpoint::open(staged.path());
    stage("Comparing the result with the source");
    judge_result(model, result);
    if (options_.draft) {
      result.acceptance = {SwapTask::acceptance(extended, run_, task_->source_load()),
                           SwapTask::acceptance(model, run_, task_->result_load())};
    }
    stage("Checking it, and writing the report");
    result.findings = doctor(model);
    auto shown = report_of(result, training_.keep.has_value());
    fs::path target = corpus_.paths.empty() ? "the examples" : corpus_.paths.front();
    if (swap_) target = options_.tokenizer->name;
    shown.title = concat(fs::path(base_.name).filename().string(), ", adapted to ", target.filename().string());
    shown.sample = options_.sample.empty() ? task_->sample : options_.sample;
    const auto report = Bytes::of_text(report_html(model, shown));

    require_own_output();
    const auto stale = files_of_old_run(run_, folder_);
    record_.written.push_back(model_checksum(model));
    const WriteOptions replacing{.force = true, .sync = saving_.sync};
    record_.write(run_, replacing);
    result.report_file = report_;
    save_file(report, report_, replacing);
    staged.commit(stale);
  }

  Stopwatch clock_;
  Checkpoint base_;
  DataFiles corpus_;
  const AdaptOptions& options_;
  const TrainOptions& training_;
  std::shared_ptr<AdaptTask> task_;
  std::shared_ptr<SwapTask> swap_;  ///< The same task, if it is of that kind.
  SaveOptions saving_;
  fs::path folder_;
  fs::path run_;
  fs::path report_;
  std::vector<DataFiles> eval_data_;  ///< One for each source.
  std::vector<fs::path> further_;     ///< The copies of all but the first.
  bool resumes_ = false;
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
