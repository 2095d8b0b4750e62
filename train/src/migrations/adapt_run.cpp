#include "migrations/adapt_run.h"

#include "tokengraft/core/error.h"

#include "loop/plan.h"

namespace tokengraft {

RunRecord upgraded(RunRecord record, const std::filesystem::path& folder, const Json& given,
                   const std::filesystem::path& output) {
  // Release 0.1 recorded no checksum of what it wrote. That has the run's vocabulary, and a report in its folder.
  constexpr const char* kReport = "report.html";
  if (record.written.empty() && std::filesystem::exists(output / kReport) &&
      std::filesystem::exists(output / "config.json")) {
    const auto model = Checkpoint::open(output);
    if (same_bytes(tokenizer_of(model), tokenizer_of(Checkpoint::open(folder / "extended")))) {
      record.written = {model_checksum(model)};
      record.other_files = {kReport};
    }
  }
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
