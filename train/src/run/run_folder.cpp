#include "run/run_folder.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/io/engram_file.h"
#include "tokengraft/io/model_files.h"
#include "tokengraft/io/output_name.h"
#include "tokengraft/io/sentence_pipeline.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/io/tri_info.h"
#include "tokengraft/train/train.h"

#include "folder/is_there.h"
#include "loop/plan.h"
#include "peft/peft_config.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr int kMetricsVersion = 1;

bool holds_model(const fs::path& folder) { return is_there(folder / "config.json"); }

/// Whether `train` wrote the file, and not another program that uses the name.
bool is_our_log(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  if (!fs::is_regular_file(path) || !std::getline(file, line)) return file.eof();
  const auto step = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  return step.contains("version") && step.contains("gradient_norm");
}

/// Once a model lies beside such a file it counts as that model's, and would go with it at the next checkpoint.
void refuse_files_named_as_parts(const fs::path& folder) {
  const ModelFiles rule(folder);
  if (!is_there(folder) || rule.holds_model()) return;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (rule.role_of(entry.path().filename()) != FileRole::part) continue;
    fail(ErrorKind::usage, entry.path(),
         " has the name of a model's file, and would be lost when the model is written. Move it, or name another "
         "folder.");
  }
}

}  // namespace

fs::path plain_folder(const fs::path& folder) {
  auto plain = folder.lexically_normal();
  if (plain == "." || plain.string().ends_with("..") || plain.string().ends_with("../"))
    plain = fs::absolute(plain).lexically_normal();
  return plain.has_filename() ? plain : plain.parent_path();
}

fs::path report_beside(const fs::path& folder) { return plain_folder(folder) += ".report.html"; }

RunFolder::RunFolder(fs::path path, const WriteOptions& options) : path_(std::move(path)), options_(options) {
  if (path_.empty()) fail(ErrorKind::usage, "The output path is empty.");
  if (is_there(path_) && !fs::is_directory(path_))
    fail(ErrorKind::usage, "The output ", path_, " is a file. Name a folder.");
}

RunFolder::~RunFolder() {
  if (lock_ >= 0) ::close(lock_);
}

bool RunFolder::holds_weights() const { return is_there(path_ / kStateFile) || is_there(path_ / kPeftWeightsFile); }

void RunFolder::lock() {
  if (lock_ < 0) lock_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // A file system without locks fails in another way, and goes unguarded.
  if (lock_ >= 0 && ::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(ErrorKind::io, "Another process is training in ", path_, ". Wait for it, or choose another output.");
}

std::optional<SavedRun> RunFolder::saved_run() const {
  if (is_there(path_ / kStateFile)) return SavedRun(open_safetensors(path_ / kStateFile));
  if (!is_there(path_ / kMetricsFile) || is_there(path_ / kPeftWeightsFile))
    fail(ErrorKind::not_found, path_, " has no ", kStateFile, " to resume from. Drop `resume` to start a run.");
  warn(concat("The run in ", path_, " saved no checkpoint, so it starts again."));
  return std::nullopt;
}

void RunFolder::check(const Checkpoint& base, const std::vector<fs::path>& sources, bool resume) const {
  require_folder_name(path_);
  check_target(path_ / kStateFile, {.force = true}, sources);
  const bool writes_model = is_static_model(base);
  if (!writes_model && holds_model(path_)) {
    fail(ErrorKind::usage, path_, " holds a model, whose tokenizer the adapter's would replace. Name another folder; ",
         "'merge' makes a model of the adapter.");
  }
  const bool has_state = is_there(path_ / kStateFile);
  if (has_state && !resume && !options_.force)
    fail(ErrorKind::usage, path_, " holds a run already. Pass `resume` to go on with it, or `force` to replace it.");
  if (writes_model) {
    if (!has_state && !options_.force && ModelFiles(path_).holds_model())
      fail(ErrorKind::usage, path_,
           " holds a model or an adapter. Pass `force` to replace it, or name another folder.");
    check_target(path_, base, {.force = true});
    refuse_files_named_as_parts(path_);
  } else {
    check_for_adapter(base, sources);
  }
  const auto log = path_ / kMetricsFile;
  if (!has_state && is_there(log) && !is_our_log(log))
    fail(ErrorKind::usage, log, " is another program's, and would be replaced. Move it, or name another folder.");
  check_target(log, {.force = true}, sources);
}

void RunFolder::check_for_adapter(const Checkpoint& base, const std::vector<fs::path>& sources) const {
  const WriteOptions replacing{.force = options_.force || is_there(path_ / kStateFile)};
  for (const char* name : {kPeftConfigFile, kPeftWeightsFile}) check_target(path_ / name, replacing, sources);
  const bool has_adapter = holds_weights() || is_there(path_ / kEngramFile) || is_there(path_ / kTriInfoFile);
  for (const auto& [name, content] : base.files) {
    if (!is_tokenizer_file(name)) continue;
    if (!has_adapter && is_there(path_ / name) && !same_bytes(Bytes::of_file(path_ / name), content))
      fail(ErrorKind::usage, path_ / name, " is no adapter's, and would be replaced. Move it, or name another folder.");
    check_target(path_ / name, replacing, sources);
  }
}

void RunFolder::begin(std::int64_t steps_done) {
  std::error_code reported_by_the_write;
  fs::create_directories(path_, reported_by_the_write);
  lock();
  owns_state_ = steps_done > 0;
  std::string kept;
  std::ifstream old(path_ / kMetricsFile);
  // Line n is step n. One without its line end was cut short by a kill.
  for (std::string line; steps_done-- > 0 && std::getline(old, line) && !old.eof();) kept += line + '\n';
  save_file(Bytes::of_text(std::move(kept)), path_ / kMetricsFile, {.force = true, .sync = options_.sync});
  metrics_.open(path_ / kMetricsFile, std::ios::app);
}

void RunFolder::log(const StepReport& step) {
  Json line = {{"version", kMetricsVersion},
               {"step", step.step},
               {"loss", step.loss},
               {"learning_rate", step.learning_rate},
               {"gradient_norm", step.gradient_norm},
               {"tokens", step.tokens},
               {"seconds", step.seconds}};
  if (step.eval_loss) line["eval_loss"] = *step.eval_loss;
  if (!step.eval_scores.empty()) line["eval_scores"] = step.eval_scores;
  if (!(metrics_ << dump_json(line) << '\n' << std::flush))
    fail(ErrorKind::io, "Cannot write ", path_ / kMetricsFile, ": ", std::strerror(errno), ".");
}

void RunFolder::save_state(const Safetensors& state) {
  save_safetensors(state, path_ / kStateFile, {.force = true, .sync = options_.sync});
  owns_state_ = true;
}

void RunFolder::save_adapter(const AdapterFiles& adapter) const {
  if (!owns_state_) fs::remove(path_ / kStateFile);
  save(adapter, path_, {.force = true, .sync = options_.sync});
}

void RunFolder::save_model(const Checkpoint& model) {
  if (!owns_state_) fs::remove(path_ / kStateFile);
  save(model, path_, {.force = true, .sync = options_.sync});
  // That put a new folder in this one's place, with links to the run's files.
  ::close(std::exchange(lock_, -1));
  lock();
}

std::vector<double> logged_losses(const fs::path& folder) {
  std::vector<double> losses;
  std::ifstream metrics(folder / kMetricsFile);
  for (std::string line; std::getline(metrics, line) && !metrics.eof();) {
    const auto step = parse_json(line, concat(folder / kMetricsFile));
    if (step.contains("loss") && step["loss"].is_number()) losses.push_back(step["loss"]);
  }
  return losses;
}

}  // namespace tokengraft
