#include "training_results.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "tokengraft/core/error.h"

namespace tokengraft::cli {
namespace {

/// More new tokens than this get a summary.
constexpr std::size_t kListedTokens = 12;

std::string share_of(const NewTokenScore& score) {
  return concat(score.predicted, " of ", score.due, " times (", 100 * score.predicted / score.due, "%)");
}

std::string text_of(const std::vector<NewTokenScore>& scores) {
  NewTokenScore all;
  std::int64_t judged = 0;
  std::int64_t missed = 0;
  for (const auto& score : scores) {
    all.due += score.due;
    all.predicted += score.predicted;
    judged += score.due > 0 ? 1 : 0;
    missed += score.due > 0 && score.predicted == 0 ? 1 : 0;
  }
  if (scores.empty()) return "";
  std::string text = "Where a new token is due in a sample of the data, the model predicts it:\n";
  if (scores.size() <= kListedTokens) {
    for (const auto& score : scores)
      text += concat("  ", in_quotes(score.token), ": ", score.due > 0 ? share_of(score) : "it is never due", '\n');
  } else if (judged == 0) {
    text += concat("  none of the data's ", scores.size(), " new tokens is ever due\n");
  } else {
    text += concat("  ", share_of(all), ", over ", judged, " of the data's ", scores.size(),
                   " new tokens. Never predicted: ", missed, ". --json has each.\n");
  }
  if (missed > 0)
    text += "If it should write one that it never predicts, give it more --steps or a higher --rows-lr.\n";
  return text;
}

}  // namespace

Json json_of(const TrainResult& result) {
  const auto& run = result.summary;
  Json json = {{"steps", run.steps},
               {"first_loss", run.first_loss},
               {"last_loss", run.last_loss},
               {"tokens_per_second", run.tokens_per_second()},
               {"tokens", run.tokens},
               {"seconds", run.seconds},
               {"eval_loss", result.eval_loss ? Json(*result.eval_loss) : Json()},
               {"examples", result.data.examples},
               {"truncated", result.data.truncated},
               {"skipped", result.data.skipped},
               {"dtype", result.dtype.name()},
               {"batch_size", result.settings.pass_sequences()},
               {"rows_lr", result.settings.row_rate()},
               {"stopped", result.stopped},
               {"new_tokens", Json::object()}};
  for (const auto& score : result.new_tokens)
    json["new_tokens"][score.token] = {{"due", score.due}, {"predicted", score.predicted}};
  return json;
}

std::string text_of(const TrainResult& result) {
  const auto& run = result.summary;
  const auto held_out =
      result.eval_loss ? concat(std::fixed, std::setprecision(3), " (held out ", *result.eval_loss, ")") : "";
  return concat(std::fixed, std::setprecision(3), "Loss ", run.first_loss, " to ", run.last_loss, held_out, " by step ",
                run.steps, ", at ", std::setprecision(0), run.tokens_per_second(), " tokens a second.\n",
                text_of(result.new_tokens));
}

Json json_of(const TrainingPreview& preview) {
  Json json = {{"examples", preview.data.examples},
               {"tokens", preview.data.tokens},
               {"scored", preview.data.labels},
               {"truncated", preview.data.truncated},
               {"skipped", preview.data.skipped},
               {"lengths", {{"shortest", preview.shortest}, {"median", preview.median}, {"longest", preview.longest}}},
               {"steps", preview.steps > 0 ? Json(preview.steps) : Json()},
               {"trained_values", preview.trained_values},
               {"peak_bytes", preview.peak_bytes},
               {"first_examples", Json::array()},
               {"new_tokens", Json::object()}};
  for (const auto& [place, text] : preview.examples)
    json["first_examples"].push_back({{"place", place}, {"text", text}});
  for (const auto& [token, count] : preview.new_tokens) json["new_tokens"][token] = count;
  return json;
}

std::string text_of(const TrainingPreview& preview) {
  std::string text = "The first examples, with ⟦ and ⟧ around what is scored:\n";
  for (const auto& [place, example] : preview.examples) {
    text += concat('\n', place, '\n');
    std::istringstream lines(example);
    for (std::string line; std::getline(lines, line);) text += concat("  ", printable(line), '\n');
  }
  const auto& data = preview.data;
  text += concat('\n', data.examples, " examples of ", preview.shortest, " to ", preview.longest, " tokens (median ",
                 preview.median, "): ", data.tokens, " tokens an epoch, of which ", data.labels, " are scored.\n");
  const auto& tokens = preview.new_tokens;
  if (tokens.size() > kListedTokens) {
    const auto absent = std::ranges::count(tokens, 0, &std::pair<std::string, std::int64_t>::second);
    const auto most = std::ranges::max(tokens, {}, &std::pair<std::string, std::int64_t>::second);
    text += concat("The data holds ", std::ssize(tokens) - absent, " of the ", tokens.size(), " new tokens, ",
                   in_quotes(most.first), " most often, ", most.second, " times. --json has each.\n");
  } else {
    for (const auto& [token, count] : tokens)
      text += concat("The new token ", in_quotes(token), " occurs ", count, " times.\n");
  }
  return concat(text,
                preview.steps > 0 ? concat("Training ", preview.trained_values, " values for ", preview.steps, " steps")
                                  : concat("Training ", preview.trained_values, " values"),
                " would take about ", preview.peak_bytes >> 20, " MiB of memory. Nothing was written.\n");
}

}  // namespace tokengraft::cli
