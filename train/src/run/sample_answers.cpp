#include "run/sample_answers.h"

#include <algorithm>

#include "tokengraft/core/progress.h"

#include "adapt/held_out.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kSampleReplies = 3;
constexpr std::int64_t kLeastAnswerTokens = 16;
constexpr std::int64_t kMostAnswerTokens = 96;
constexpr std::int64_t kAnswerTokensPerStep = 4;

/// To look further would read a whole corpus again.
bool begins_with_reply(DataFiles source) {
  if (!can_be_read_again(source)) return false;
  source.may_hold_preferences = true;
  source.must_have_columns = false;
  const auto first = DocumentReader(std::move(source)).next().value_or(Document());
  return first.form == DocumentForm::completion || first.form == DocumentForm::instruction ||
         first.form == DocumentForm::messages;
}

}  // namespace

std::vector<Answer> sample_answers(const Task& task, TrainingRun run, const DataFiles& data, const Json& plan) {
  const auto sources = each_source(run.options.eval_data.value_or(data));
  const auto found = std::ranges::find_if(sources, begins_with_reply);
  if (found == sources.end()) return {};
  run.options.eval_data = *found;
  run.options.eval_data->must_have_columns = false;  // Another source may be the one that has them.

  std::vector<Answer> answers;
  ProgressBar bar("answering");
  const auto tokens = kAnswerTokensPerStep * plan.value("steps", kMostAnswerTokens);
  (void)task.held_out_answers(run, {.on_progress = [&](double fraction, const Evaluation&) { bar.update(fraction); },
                                    .steps = std::clamp(tokens, kLeastAnswerTokens, kMostAnswerTokens),
                                    .max_replies = kSampleReplies,
                                    .on_answer = [&](const Answer& answer) { answers.push_back(answer); }});
  return answers;
}

}  // namespace tokengraft
