#include <iomanip>

#include "tokengraft/core/error.h"

#include "adapt/adapt_task.h"

namespace tokengraft {
namespace {

std::string summary_of(const AdaptResult& result) {
  const auto& run = result.training.summary;
  const auto speed = result.effects ? concat(std::fixed, std::setprecision(1), ", which it writes at ",
                                             result.effects->writing_speedup, " times the characters a second")
                                    : "";
  return concat(result.added.size(), " new tokens, trained for ", run.steps, " steps in ", std::fixed,
                std::setprecision(1), run.seconds / 60, " minutes. Judged on ",
                static_cast<double>(result.held_out_bytes) / 1000, " kB of held-out text", speed, ".",
                result.got_worse() ? " The model got worse at it." : "");
}

}  // namespace

Report report_of(const AdaptResult& result, bool had_text_to_keep) {
  const auto& before = result.before;
  const auto& after = *result.after;
  Report report{
      .summary = summary_of(result),
      .figures = {{"Tokens per word", before.tokens_per_word, after.tokens_per_word,
                   concat("The held-out text takes ", after.tokens, " tokens, and took ", before.tokens, ".")}},
      .findings = result.findings,
      .losses = logged_losses(result.run_folder / "adapter"),
      .new_ids = std::vector<std::int64_t>()};
  for (const auto& token : result.added) report.new_ids->push_back(token.second);
  if (before.bits_per_byte && result.untrained.bits_per_byte && after.bits_per_byte) {
    report.figures.push_back({"Bits per byte", *before.bits_per_byte, *after.bits_per_byte,
                              concat("Lower is better. With the new tokens untrained: ", std::fixed,
                                     std::setprecision(2), *result.untrained.bits_per_byte, ".")});
  }
  if (result.untrained.cosine && after.cosine) {
    report.figures.push_back({"Distance from the old vectors", 1 - *result.untrained.cosine, 1 - *after.cosine,
                              "1 less the mean cosine, with the new tokens untrained and trained."});
  }
  if (!result.effects) return report;
  if (const auto& effects = *result.effects; effects.kept_before && effects.kept_after) {
    report.figures.push_back({"Bits per byte, kept text", *effects.kept_before, *effects.kept_after,
                              had_text_to_keep ? "On the end of the text to keep, which did not train."
                                               : "On text that the source wrote, which did not train."});
  }
  for (const auto& [prompt, first, now] : result.effects->answers) report.answers.push_back({prompt, first, now});
  return report;
}

}  // namespace tokengraft
