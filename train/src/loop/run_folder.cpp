#include "loop/run_folder.h"

#include <cerrno>
#include <cstring>

#include "tokengraft/core/error.h"
#include "tokengraft/io/tokenizer_update.h"
#include "tokengraft/train/train.h"

#include "peft/peft_config.h"

namespace tokengraft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStateFile = "training_state.safetensors";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr int kMetricsVersion = 1;

bool is_there(const fs::path& path) {
  std::error_code reported_by_the_write;
  return fs::exists(path, reported_by_the_write);
}

}  // namespace

RunFolder::RunFolder(fs::path path, const WriteOptions& options) : path_(std::move(path)), options_(options) {
  if (path_.empty()) fail(ErrorKind::usage, "The output path is empty.");
  if (is_there(path_) && !fs::is_directory(path_))
    fail(ErrorKind::usage, "The output ", path_, " is a file. Name a folder.");
}

std::optional<Safetensors> RunFolder::saved_state() const {
  if (is_there(path_ / kStateFile)) return open_safetensors(path_ / kStateFile);
  if (!is_there(path_ / kMetricsFile) || is_there(path_ / kPeftWeightsFile))
    fail(ErrorKind::not_found, path_, " has no ", kStateFile, " to resume from. Drop --resume to start a run.");
  warn(concat("The run in ", path_, " saved no checkpoint, so it starts again."));
  return std::nullopt;
}

void RunFolder::check(const Checkpoint& base, const std::vector<fs::path>& sources, bool resume) const {
  const bool has_state = is_there(path_ / kStateFile);
  if (has_state && !resume && !options_.force)
    fail(ErrorKind::usage, path_, " holds a run already. Pass --resume to go on with it, or --force to replace it.");
  std::vector<std::string> names = {kStateFile, kPeftConfigFile, kPeftWeightsFile};
  for (const auto& file : base.files) {
    if (is_tokenizer_file(file.first)) names.push_back(file.first);
  }
  for (const auto& name : names) check_target(path_ / name, {.force = options_.force || has_state}, sources);
  check_target(path_ / kMetricsFile, {.force = options_.force || resume}, sources);
}

void RunFolder::begin(std::int64_t steps_done) {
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
  if (!(metrics_ << dump_json(line) << '\n' << std::flush))
    fail(ErrorKind::io, "Cannot write ", path_ / kMetricsFile, ": ", std::strerror(errno), ".");
}

void RunFolder::save_checkpoint(const Safetensors& state, const AdapterFiles& adapter) const {
  // The state holds the weights too, so that this one rename is the whole checkpoint.
  const WriteOptions replacing{.force = true, .sync = options_.sync};
  save_safetensors(state, path_ / kStateFile, replacing);
  save(adapter, path_, replacing);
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
