#include "run/sample_answers.h"

#include <algorithm>

#include "tokengraft/core/progress.h"

#include "adapt/held_out.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kSampleReplies = 3;
constexpr std::size_t kMostPromptBytes = 16 << 10;
constexpr std::int64_t kLeastAnswerTokens = 16;
constexpr std::int64_t kMostAnswerTokens = 96;
constexpr std::int64_t kAnswerTokensPerStep = 4;

bool is_short_exchange(const Document& record) {
  const bool has_reply = record.form == DocumentForm::completion || record.form == DocumentForm::instruction ||
                         record.form == DocumentForm::messages;
  const auto messages = record.messages.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  return has_reply && record.prompt.size() + messages.size() <= kMostPromptBytes;
}

/// How many of the first few records are such. To look further could mean reading a whole corpus again.
std::int64_t leading_exchanges(DataFiles source) {
  if (!can_be_read_again(source)) return 0;
  source.may_hold_preferences = true;
  DocumentReader reader(std::move(source));
  std::int64_t count = 0;
  while (count < kSampleReplies && is_short_exchange(reader.next().value_or(Document()))) ++count;
  return count;
}

}  // namespace

std::vector<Answer> sample_answers(const Task& task, TrainingRun run, const DataFiles& data, const Json& plan) {
  std::int64_t count = 0;
  for (auto& source : each_source(run.options.eval_data.value_or(data))) {
    source.must_have_columns = false;  // Another source may be the one that has them.
    count = leading_exchanges(source);
    run.options.eval_data = source;
    if (count > 0) break;
  }
  if (count == 0) return {};

  std::vector<Answer> answers;
  ProgressBar bar("answering");
  const auto tokens = kAnswerTokensPerStep * plan.value("steps", kMostAnswerTokens);
  (void)task.held_out_answers(run, {.on_progress = [&](double fraction, const Evaluation&) { bar.update(fraction); },
                                    .steps = std::clamp(tokens, kLeastAnswerTokens, kMostAnswerTokens),
                                    .max_replies = count,
                                    .on_answer = [&](const Answer& answer) { answers.push_back(answer); }});
  return answers;
}

}  // namespace tokengraft
