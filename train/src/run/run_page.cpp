#include "run/run_page.h"

#include <algorithm>
#include <cctype>

#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/surgery/report.h"

#include "folder/is_there.h"
#include "run/run_folder.h"
#include "run/static_run.h"

namespace tokengraft {
namespace {

/// "Recall at 10" for "recall_at_10".
std::string heading_of(std::string name) {
  std::ranges::replace(name, '_', ' ');
  if (name.starts_with("mrr")) return name.replace(0, 3, "MRR");
  if (name.starts_with("ndcg")) return name.replace(0, 4, "nDCG");
  if (!name.empty()) name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return name;
}

std::string short_name(const std::filesystem::path& path) { return printable(plain_folder(path).filename().string()); }

std::string names_of(const DataFiles& data) {
  if (data.paths.empty()) return "examples in memory";
  const auto more = data.source_count() - 1;
  return short_name(data.paths.front()) + (more > 0 ? concat(" and ", more, " more") : "");
}

std::string story_of(const TrainingRun& run, const DataFiles& data, const TrainResult& result, bool diverged) {
  const auto steps = result.summary.steps;
  auto text = concat(steps, steps == 1 ? " step on " : " steps on ",
                     data.source_count() > 0 ? names_of(data) : "the teacher's samples",
                     result.stopped           ? ", until it was stopped. "
                     : diverged               ? ", until the loss was no longer finite. "
                     : result.out_of_patience ? ", until the held-out loss no longer fell. "
                                              : ". ");
  if (!run.options.eval_data)
    return text + "No data was held out, so all that follows is of the data that it trained on.";
  return concat(text, "Judged on ", names_of(*run.options.eval_data), ". The ", written_kind(run), " is that of step ",
                result.written_step, result.best_step == result.written_step ? ", the best" : ", the last",
                result.got_worse() ? ", and it is no better than step 0." : ".");
}

std::vector<Figure> figures_of(const TrainResult& result) {
  std::vector<Figure> figures;
  if (result.first_eval_loss && result.eval_loss) {
    figures.push_back({"Held-out loss", *result.first_eval_loss, *result.eval_loss,
                       concat("At step 0 and at step ", result.written_step, ". Lower is better.")});
  }
  for (const auto& [name, before] : result.first_eval_scores) {
    if (const auto after = result.eval_scores.find(name); after != result.eval_scores.end())
      figures.push_back({heading_of(name), before, after->second, "On the held-out data. Higher is better.", true});
  }
  figures.push_back({"Training loss", result.summary.first_loss, result.summary.last_loss,
                     "In the first and the last tenth of the steps."});
  return figures;
}

std::vector<Curve> curves_of(std::span<const StepScores> all) {
  if (all.empty()) return {};
  std::vector<Curve> curves = {{"Held-out loss"}};
  std::map<std::string, Curve> others;
  for (const auto& scored : all) {
    curves.front().points.emplace_back(scored.step, scored.loss);
    for (const auto& [name, value] : scored.scores) others[name].points.emplace_back(scored.step, value);
  }
  for (auto& [name, curve] : others) curves.push_back({heading_of(name), std::move(curve.points)});
  return curves;
}

/// Where the character that has that byte begins.
std::size_t character_start(const std::string& text, std::size_t byte) {
  while (byte > 0 && (static_cast<unsigned char>(text[byte]) & 0xC0) == 0x80) --byte;
  return byte;
}

/// A long prompt shows its end, and a long reference its start.
void add_answers(Report& report, const RunEvidence& evidence) {
  constexpr std::size_t kMostBytes = 500;
  const auto written = [](const Answer& made) { return made.answer + (made.ended ? "" : "…"); };
  for (std::size_t i = 0; i < std::min(evidence.first_answers.size(), evidence.answers.size()); ++i) {
    auto prompt = evidence.answers[i].prompt;
    auto reference = evidence.answers[i].reference;
    if (prompt.size() > kMostBytes) prompt.replace(0, character_start(prompt, prompt.size() - kMostBytes), "…");
    if (reference.size() > kMostBytes) reference.replace(character_start(reference, kMostBytes), reference.size(), "…");
    report.answers.push_back({prompt, written(evidence.first_answers[i]), written(evidence.answers[i])});
    report.references.push_back(reference);
  }
}

}  // namespace

RunPage::RunPage(const std::filesystem::path& folder, const WriteOptions& options,
                 const std::vector<std::filesystem::path>& sources)
    : folder_(folder), path_(report_beside(folder)), syncs_(options.sync) {
  if (!options.force && is_there(path_) && !is_report(path_))
    fail(ErrorKind::usage, path_, " is no report, and would be replaced by one. Move it, or name another folder.");
  if (std::filesystem::is_directory(path_))
    fail(ErrorKind::usage, "The run's report belongs at ", path_, ", which is a folder. Move it, or add `no_report`.");
  check_target(path_, {.force = true}, sources);
}

std::filesystem::path RunPage::write(const TrainingRun& run, const DataFiles& data, const TrainResult& result,
                                     const RunEvidence& evidence) const {
  // The folder may be the one place that can be written, as a container's volume is.
  if (::access(std::filesystem::absolute(path_).parent_path().c_str(), W_OK) != 0) {
    warn(concat("There is no report, as ", path_, " cannot be written. To get one, train into a subfolder."));
    return {};
  }
  Report report{.title = concat(short_name(folder_), ", trained from ", short_name(run.base.name)),
                .summary = story_of(run, data, result, evidence.diverged),
                .figures = figures_of(result),
                .losses = logged_losses(folder_),
                .curves = curves_of(evidence.scores),
                .best_step = result.best_step};
  add_answers(report, evidence);
  save_file(Bytes::of_text(report_html(report)), path_, {.force = true, .sync = syncs_});
  return path_;
}

}  // namespace tokengraft
