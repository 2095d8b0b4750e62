#include "tokengraft/core/interrupt.h"
#include "tokengraft/io/convert.h"
#include "tokengraft/train/adapt.h"
#include "tokengraft/train/evaluate.h"

#include "arguments.h"
#include "id_list.h"
#include "progress_bar.h"
#include "static_request.h"
#include "tokenizer_donor.h"
#include "training_bar.h"
#include "training_results.h"
#include "written_results.h"

// _commands.py gives these their signatures. Their results are the JSON that the command line prints.

namespace tokengraft::python {
namespace {

WriteOptions write_options_of(const Arguments& given) {
  return {.force = given.flag("force"), .sync = !given.flag("no_sync")};
}

/// A live Model runs as it was loaded.
void refuse_loading(const Arguments& given, std::vector<const char*> names) {
  names.insert(names.end(), {"dtype", "device", "ops", "weights", "low_mem", "engram_on_host", "stock_architecture"});
  for (const auto* name : names) {
    if (given.has(name) && !given.raw(name).is(py::bool_(false)))
      fail(ErrorKind::usage, "The Model is loaded already. Give `", name, "` to load_model.");
  }
}

/// Other data of the run whose own is `data`.
std::optional<DataFiles> data_beside(const DataFiles& data, const Arguments& given, const char* name) {
  const auto other = given.data(name);
  if (other.paths.empty() && (!other.records || other.records->empty())) return std::nullopt;
  auto files = data.beside(other.paths);
  files.records = other.records;
  return files;
}

/// A list of ids and words. Each word is as the flag takes it: "new", "all", "none" or "2,10-19".
std::optional<RowChoice> row_choice_of(const Arguments& given) {
  const auto items = given.list<std::variant<std::int64_t, std::string>>("rows");
  if (items.empty()) return std::nullopt;
  RowChoice rows;
  for (const auto& item : items) {
    const auto* id = std::get_if<std::int64_t>(&item);
    const auto named = id != nullptr ? cli::RowList{{*id}} : cli::parse_rows(std::get<std::string>(item));
    if (named.none && items.size() > 1) fail(ErrorKind::usage, "`rows=none` goes with no other rows.");
    rows.ids.insert(rows.ids.end(), named.ids.begin(), named.ids.end());
    rows.added |= named.recorded;
    rows.all |= named.all;
  }
  return rows.all ? RowChoice{.all = true} : rows;
}

/// What `train` and `adapt` share.
void fill_training(TrainOptions& options, const Arguments& given, const DataFiles& data) {
  given.fill(options.trainer);
  options.modules = given.names("train_modules");
  given.take("seq_len", options.seq_len);
  given.take("retain", options.retain);
  given.take("drills", options.drills);
  given.take("save_every", options.save_every);
  given.take("save_minutes", options.save_minutes);
  given.take("resume", options.resume);
  given.take("allow_untrained_tokens", options.allow_untrained_tokens);
  options.eval_data = data_beside(data, given, "eval_data");
  options.keep = data_beside(data, given, "keep");
  options.write = write_options_of(given);
}

/// Joins a training run to Python. Once there is something to save, what Python raises, as on Ctrl-C, waits until the
/// run has stopped at a checkpoint.
class Watcher {
 public:
  Watcher(TrainOptions& options, const Arguments& given) : callback_(given.raw("callback")), bar_(options) {
    if (!callback_.is_none() && PyCallable_Check(callback_.ptr()) == 0) given.refuse("callback");
    auto& callbacks = options.callbacks;
    callbacks.on_start = [this, show = callbacks.on_start](const Adapter& adapter, const TrainingData& data) {
      if (show) show(adapter, data);
      is_training_ = true;
    };
    callbacks.on_step = [this, show = callbacks.on_step](const StepReport& step, const TrainingSummary& so_far) {
      if (show) show(step, so_far);
      report(step);
    };
    callbacks.should_stop = [this] { return stops_; };
    for (auto& term : options.terms) {
      term.sum = patient(term.sum);
      if (term.count) term.count = patient(term.count);
    }
  }

  /// Runs `work`, which gives the result, without the GIL.
  py::object run(const std::function<Json()>& work) {
    return run_for_json([&] {
      const InterruptScope scope([&, attend = attendant()] {
        if (!is_training_) attend();
      });
      auto result = work();
      end_training();
      return result;
    });
  }

  void end_training() {
    bar_.clear();
    is_training_ = false;
    if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
  }

 private:
  void hold_exception() {
    raised_ = std::current_exception();
    stops_ = true;
  }

  void report(const StepReport& step) try {
    const py::gil_scoped_acquire gil;
    if (!callback_.is_none()) stops_ |= callback_(dict_of(step)).is(py::bool_(true));
    attend_to_python();
  } catch (const py::error_already_set&) {
    hold_exception();
  }

  /// Ctrl-C may come while a function of the user's runs. That one then runs again, so that the step can end.
  template <class Result, class Input>
  std::function<Result(Input)> patient(const std::function<Result(Input)>& function) {
    return [this, function](Input input) {
      try {
        return function(input);
      } catch (const py::error_already_set& error) {
        const py::gil_scoped_acquire gil;
        if (raised_ || !error.matches(PyExc_KeyboardInterrupt)) throw;
        hold_exception();
      }
      return function(input);
    };
  }

  py::object callback_;
  cli::TrainingBar bar_;
  bool is_training_ = false;
  bool stops_ = false;
  std::exception_ptr raised_;
};

py::object train_command(const Arguments& given) {
  auto source = given.source("model");
  const auto live = source.live();
  const auto data = given.data("data");
  const auto llopa = given.llopa();
  TrainOptions options{.rows = row_choice_of(given),
                       .lora = given.lora(),
                       .engram = given.engram(),
                       .llopa = {llopa.lower_k, llopa.system_prefill, given.maybe<std::int64_t>("specials")},
                       .load = given.load_options(),
                       .mix = given.mix()};
  fill_training(options, given, data);
  given.take("max_len", options.max_len);
  given.take("chunk_tokens", options.chunk_tokens);
  options.matryoshka = given.ids("matryoshka", "a width");
  given.take("beta", options.beta);
  given.take("eval_every", options.eval_every);
  given.take("patience", options.patience);
  options.keep_last = given.flag("keep_last");
  options.writes_report = !given.flag("no_report");
  if (given.flag("ngram_guide")) options.ngram_guide = true;
  if (given.has("terms")) options.terms = terms_of(py::cast(given.get<std::vector<py::object>>("terms")));
  const auto output = given.maybe<Path>("output");
  const bool dry_run = given.flag("dry_run");
  const auto teacher = given.has("teacher") ? std::optional(given.second_source("teacher")) : std::nullopt;
  if (live) refuse_loading(given, {});
  const auto* named = source.adapter ? std::get_if<BoundAdapter>(&*source.adapter) : nullptr;
  if (live && named != nullptr && named->adapter == live->open.adapter) source.adapter.reset();

  Watcher watcher(options, given);
  if (!output && !dry_run) fail(ErrorKind::usage, "`output` is required, unless this is a `dry_run`.");
  return watcher.run([&] {
    if (teacher) options.teacher = teacher->whole();
    if (source.adapter) options.start_from = source.adapter_files();
    if (dry_run) {
      return cli::json_of(live ? preview_training(live->open, data, options, output.value_or(""))
                               : preview_training(source.base(), data, options, output.value_or("")));
    }
    return cli::json_of(live ? train(live->open, data, *output, options)
                             : train(source.base(), data, *output, options));
  });
}

py::object adapt_command(const Arguments& given) {
  const auto source = given.source("model");
  const auto corpus = given.data("corpus");
  const auto output = given.maybe<Path>("output");
  const auto donor = given.has("donor") ? std::optional(given.second_source("donor")) : std::nullopt;
  const auto tokenizer = given.has("tokenizer") ? std::optional(given.second_source("tokenizer")) : std::nullopt;
  AdaptOptions options{.draft = given.flag("draft")};
  given.take("count", options.extend.count);
  given.take("multiple_of", options.extend.multiple_of);
  given.take("init", options.extend.init.method);
  options.extend.scripts = given.list<std::string>("script");
  given.take("join_marks", options.extend.join_marks);
  given.take("text", options.sample);
  given.take("prune", options.prune);
  if (given.has("stored_dtype"))
    cli::set_dtype(options.stored_dtype, options.quantization, given.get<std::string>("stored_dtype"));
  auto& training = options.training;
  fill_training(training, given, corpus);
  training.lora = given.lora();
  training.load = given.load_options("auto");
  if (given.flag("no_ngram_guide")) training.ngram_guide = false;

  Watcher watcher(training, given);
  if (!output) fail(ErrorKind::usage, "`output` is required.");
  options.on_stage = [&](const std::string& stage) {
    watcher.end_training();
    const py::gil_scoped_acquire gil;
    py::print(stage + "...", "file"_a = py::module_::import("sys").attr("stderr"));
  };
  return watcher.run([&] {
    if (donor) options.extend.init.donor = donor->whole();
    if (tokenizer)
      cli::open_tokenizer_donor(options,
                                [&](bool weights) { return weights ? tokenizer->whole() : tokenizer->base(false); });
    return cli::json_of(adapt(source.whole(), corpus, *output, options));
  });
}

py::object evaluate_command(const Arguments& given) {
  const auto source = given.source("model");
  const auto live = source.live();
  const auto data = given.data("data");
  const auto load = given.load_options();
  const auto llopa = given.llopa();
  EvaluateOptions options;
  given.take("seq_len", options.seq_len);
  given.take("beta", options.beta);
  given.take("generate", options.generate);
  given.take("steps", options.steps);
  given.take("batch_size", options.batch_size);
  given.take("max_replies", options.max_replies);
  given.take("beams", options.beams);
  given.take("length_penalty", options.length_penalty);
  options.choices = given.choices();
  given.take("output", options.output);
  options.embed = given.embed_options();
  options.quantize = given.quantize_options();
  options.write = write_options_of(given);
  if (options.choices && !options.output.empty()) {
    const auto choices = given.get<std::variant<Texts, Path>>("choices");
    if (const auto* file = std::get_if<Path>(&choices)) check_target(options.output, options.write, {*file});
  }
  const auto* named = source.adapter ? std::get_if<BoundAdapter>(&*source.adapter) : nullptr;
  if (live) refuse_loading(given, {"lower_k", "system_prefill"});
  if (live && named == nullptr) refuse_loading(given, {"adapter"});
  if (live && named != nullptr) options.adapter = named->adapter;
  if (live && given.flag("without_adapter")) options.adapter = NoAdapter();
  return run_for_json([&] {
    ProgressBar bar("eval");
    options.on_progress = [&](double fraction, const Evaluation&) { bar.update(fraction); };
    if (live) return evaluate(live->open, data, options).values;
    return evaluate(source.base(), data, options, source.adapter_files(), load, llopa).values;
  });
}

py::object merge_command(const Arguments& given) {
  const auto source = given.source("model");
  const auto output = given.get<Path>("output");
  if (!source.adapter) given.refuse("adapter");
  const auto write = write_options_of(given);
  MergeOptions options{.rows_only = given.flag("rows_only"),
                       .rows_as_lora = given.flag("rows_as_lora"),
                       .save = {write.force, write.sync},
                       .weights = source.weights};
  if (given.has("dtype")) cli::set_dtype(options.dtype, options.quantization, given.get<std::string>("dtype"));
  return run_for_json([&] {
    auto as_trained = source;
    as_trained.weights.reset();
    return cli::json_of(merge(source.base(), as_trained.adapter_files().value(), output, options), output);
  });
}

py::object convert_command(const Arguments& given) {
  auto source = given.source(given.has("base") ? "base" : "model");
  const auto new_base = given.maybe<Path>("new_base").value_or(Path());
  const auto output = given.get<Path>("output");
  ConvertOptions options{.write = write_options_of(given)};
  given.take("format", options.format);
  if (given.has("dtype")) cli::set_dtype(options, given.get<std::string>("dtype"));
  if (given.has("base")) {
    given.take("model", source.adapter);
    if (!source.adapter) given.refuse("model");
    return run_for_json([&] {
      return cli::convert_adapter_to_json(source.base(), source.adapter_files().value(), output, options, new_base);
    });
  }
  cli::require_no_new_base(new_base);
  return run_for_json([&] { return cli::convert_to_json(source.whole(), output, options); });
}

py::object embed_command(const Arguments& given) {
  const auto source = given.source("model");
  const auto load = given.load_options();
  const cli::EmbedRequest request{given.list<std::string>("text"), given.data("data"),
                                  given.maybe<Path>("output").value_or(Path()), write_options_of(given),
                                  given.quantize_options()};
  auto options = given.embed_options();
  options.normalize = cli::normalize_of(given.flag("normalize"), given.flag("no_normalize"));
  return run_for_json([&] {
    request.validate();
    return request.run(Embedder(source.base(), options, load, source.adapter_files()));
  });
}

py::object static_model_command(const Arguments& given) {
  const auto source = given.source("model");
  const auto write = write_options_of(given);
  cli::StaticRequest request{.options = {.dims = given.maybe<std::int64_t>("dims"),
                                         .vocabulary = given.list<std::string>("vocabulary"),
                                         .load = given.load_options(),
                                         .teacher_tokens = given.maybe<std::int64_t>("teacher_tokens")},
                             .corpus = {given.list<Path>("corpus"), given.list<std::string>("texts"), given.columns()},
                             .dtype = given.maybe<std::string>("dtype"),
                             .stored_dtype = given.maybe<std::string>("stored_dtype"),
                             .output = given.get<Path>("output"),
                             .save = {write.force, write.sync}};
  return run_for_json([&] {
    request.options.adapter = source.adapter_files();
    return request.run(source.base());
  });
}

}  // namespace

void bind_commands(py::module_& module) {
  module.def("train", &train_command);
  module.def("adapt", &adapt_command);
  module.def("evaluate", &evaluate_command);
  module.def("merge", &merge_command);
  module.def("convert", &convert_command);
  module.def("embed", &embed_command);
  module.def("static_model", &static_model_command);
}

}  // namespace tokengraft::python
