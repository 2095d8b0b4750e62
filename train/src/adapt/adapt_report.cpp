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
  const bool has_file = !result.others.empty() && !result.others.front().file.empty();
  const auto source = has_file ? " from " + printable(result.others.front().file.string()) : "";
  return concat(result.added.size(), " new tokens, trained for ", run.steps,
                run.steps == 1 ? " step in " : " steps in ", std::fixed, std::setprecision(1), run.seconds / 60,
                " minutes. Judged on ", static_cast<double>(result.held_out_bytes) / 1000, " kB of held-out text",
                source, speed, ".", result.got_worse() ? " The model got worse at it." : "", ' ', result.caveat());
}

/// Of held-out translations. `name` tells them from others.
Figure found_figure(const HeldOutScore& before, const HeldOutScore& after, const std::string& name) {
  return {
      "Translations that find their source" + name, before.found.value_or(0), after.found.value_or(0),
      concat("The share that lie nearest to their own, among ", after.sources, " sources. Those have a mean cosine of ",
             std::fixed, std::setprecision(3), after.source_cosine.value_or(0), " to their old vectors."),
      /*is_score=*/true};
}

/// For a source of `eval_data`: the translations that are found, or its bits per byte, or else its tokens.
Figure figure_of(const EvalScores& text) {
  const auto& [file, before, after] = text;
  const auto name = file.empty() ? "the examples" : printable(file.string());
  if (after.found) return found_figure(before, after, ", " + name);
  if (before.bits_per_byte && after.bits_per_byte) {
    return {"Bits per byte, " + name, *before.bits_per_byte, *after.bits_per_byte,
            concat("It takes ", after.tokens, " tokens, and took ", before.tokens, ".")};
  }
  return {
      "Tokens per word, " + name, before.tokens_per_word, after.tokens_per_word,
      after.cosine
          ? concat("The mean cosine to the old vectors is ", std::fixed, std::setprecision(3), *after.cosine, ".")
          : "It has no bits per byte, since some of it becomes the unknown token, or the source has no chat template."};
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
  if (after.found) report.figures.insert(report.figures.begin(), found_figure(before, after, ""));
  if (result.untrained.cosine && after.cosine) {
    report.figures.push_back({"Distance from the old vectors", 1 - *result.untrained.cosine, 1 - *after.cosine,
                              "1 less the mean cosine, with the new tokens untrained and trained."});
  }
  if (const auto& rate = result.acceptance) {
    report.figures.push_back(
        {"Share of drafted tokens that are rejected", 1 - rate->before, 1 - rate->after,
         concat("1 less the acceptance, which training took from ", std::fixed, std::setprecision(3), rate->before,
                " to ", rate->after, ", in the target's greedy answers.")});
  }
  for (std::size_t i = 1; i < result.others.size(); ++i) report.figures.push_back(figure_of(result.others[i]));
  if (!result.effects) return report;
  const auto& effects = *result.effects;
  if (effects.copying_before && effects.copying_after) {
    report.figures.push_back({"Bits per byte, copying", *effects.copying_before, *effects.copying_after,
                              "On a held-out line that it has just read. Names and quotations rest on this."});
  }
  if (effects.kept_before && effects.kept_after) {
    report.figures.push_back({"Bits per byte, kept text", *effects.kept_before, *effects.kept_after,
                              had_text_to_keep ? "On the end of the text to keep, which did not train."
                                               : "On text that the source wrote, which did not train."});
  }
  for (const auto& [prompt, first, now] : effects.answers) report.answers.push_back({prompt, first, now});
  return report;
}

}  // namespace tokengraft
