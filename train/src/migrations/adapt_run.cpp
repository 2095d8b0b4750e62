#include "migrations/adapt_run.h"

#include "tokengraft/core/error.h"

#include "folder/is_there.h"
#include "loop/plan.h"

namespace tokengraft {

std::set<std::string> files_of_old_run(const std::filesystem::path& folder, const std::filesystem::path& output) {
  // Release 0.1 recorded no checksum of what it wrote. That has the run's vocabulary, and a report in its folder.
  constexpr const char* kReport = "report.html";
  const auto record = parse_json(read_text(folder / kRunRecordFile), concat(folder / kRunRecordFile));
  if (record.value("version", Json()) != kOldAdaptVersion || !record.value("written", Json()).empty()) return {};
  if (!is_there(output / kReport) || !is_there(output / "config.json")) return {};
  if (!same_bytes(tokenizer_of(Checkpoint::open(output)), tokenizer_of(Checkpoint::open(folder / "extended"))))
    return {};
  return {kReport};
}

RunRecord upgraded(RunRecord record, const std::filesystem::path& folder, const Json& given,
                   const std::filesystem::path& output) {
  if (!files_of_old_run(folder, output).empty()) record.written = {model_checksum(Checkpoint::open(output))};
  auto old = record.settings;
  auto& settings =
      record.settings = {{"corpus", old["text"]},      {"keep", old.value("--keep", "")},     {"count", old["--count"]},
                         {"scripts", old["--script"]}, {"multiple_of", old["--multiple-of"]}, {"init", old["--init"]},
                         {"seed", old["--seed"]}};
  // Both releases read some data in other ways, so their fingerprint of it may be one that no text has today.
  bool differs = false;
  for (const char* text : {"corpus", "keep"}) {
    if (settings[text] != Json("") && given[text] != Json(""))
      differs |= std::exchange(settings[text], given[text]) != given[text];
  }
  require_same_plan(settings, given);
  if (differs) {
    warn(concat("Either the text has changed, or the release that started this run read it differently. The run goes ",
                "on with the copy that it made then, in ", folder,
                ". To start again, use `force` instead of `resume`."));
  }
  return record;
}

}  // namespace tokengraft
