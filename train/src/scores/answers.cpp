#include "scores/answers.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "tokengraft/core/expected_replies.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/without_space.h"
#include "tokengraft/io/written_reply.h"

#include "loop/stopwatch.h"
#include "scores/call_format.h"
#include "scores/replies.h"
#include "scores/score_text.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kLeastSteps = 64;
constexpr std::int64_t kDefaultBatch = 64;

/// Replies are answered in lots of about so many tokens, so memory does not grow with the data.
constexpr std::size_t kLotTokens = std::size_t{1} << 20;

/// The file of `EvaluateOptions::output`.
class AnswerFile {
 public:
  AnswerFile(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options)
      : target_(options.output), output_(target_, options.write, sources_of(model, data)), lines_(output_.path()) {}

  void add(const OrderedJson& record) {
    if (!(lines_ << record.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) << '\n' << std::flush))
      fail(ErrorKind::io, "Cannot write ", target_, ": ", std::strerror(errno), ".");
  }

  void commit() { output_.commit(); }

 private:
  static std::vector<std::filesystem::path> sources_of(const OpenModel& model, const DataFiles& data) {
    auto sources = model.checkpoint.sources();
    sources.insert(sources.end(), data.paths.begin(), data.paths.end());
    return sources;
  }

  std::filesystem::path target_;
  StagedOutput output_;
  std::ofstream lines_;
};

struct AnswerCounts {
  std::int64_t replies = 0;
  std::int64_t exact = 0;
  std::int64_t ended = 0;
  std::int64_t calling = 0;
  std::int64_t names = 0;
  std::int64_t arguments = 0;

  void add(const Answer& answer) {
    ++replies;
    exact += answer.exact_match ? 1 : 0;
    ended += answer.ended ? 1 : 0;
    calling += answer.tool_name_match ? 1 : 0;
    names += answer.tool_name_match.value_or(false) ? 1 : 0;
    arguments += answer.tool_arguments_match.value_or(false) ? 1 : 0;
  }

  [[nodiscard]] TaskScores scores() const {
    const auto share = [](std::int64_t part, std::int64_t all) {
      return static_cast<double>(part) / static_cast<double>(all);
    };
    TaskScores made{{{"replies", replies}, {"exact_match", share(exact, replies)}, {"ended", share(ended, replies)}},
                    concat("Of ", replies, " answers, ", as_percent(share(exact, replies)), " match exactly, and ",
                           as_percent(share(ended, replies)), " end.\n")};
    if (calling == 0) return made;
    made.values.update({{"tool_calls", calling},
                        {"tool_name_match", share(names, calling)},
                        {"tool_arguments_match", share(arguments, calling)}});
    made.summary +=
        concat("Of the ", calling, " that should call a tool, ", as_percent(share(names, calling)),
               " name the right one, and ", as_percent(share(arguments, calling)), " also give the right arguments.\n");
    return made;
  }
};

class AnswerScorer {
 public:
  AnswerScorer(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options)
      : model_(*model.model),
        options_(options),
        tokenizer_(find_tokenizer(model.checkpoint)),
        boundaries_(boundary_ids(model.checkpoint, tokenizer_)),
        calls_(model.checkpoint, tokenizer_),
        reader_(model, options.adapter, data, tokenizer_, boundaries_.end_ids) {
    if (!options.output.empty()) file_.emplace(model, data, options);
  }

  std::optional<TaskScores> run() {
    const Stopwatch clock;
    for (auto lot = read_lot(); !lot.empty(); lot = read_lot()) {
      const auto made = answer(lot);
      for (std::size_t i = 0; i < lot.size(); ++i) judge(lot[i], made[i]);
    }
    if (counts_.replies > 0 || reader_.has_long_replies()) reader_.warn_of_skipped();
    if (counts_.replies == 0) return std::nullopt;
    if (file_) file_->commit();
    auto scores = counts_.scores();
    scores.values["seconds"] = clock.seconds();
    return scores;
  }

 private:
  std::vector<Reply> read_lot() {
    std::vector<Reply> lot;
    for (std::size_t tokens = 0;
         !is_read_ && tokens < kLotTokens && counts_.replies + std::ssize(lot) != options_.max_replies;) {
      auto reply = reader_.next();
      is_read_ = !reply;
      if (is_read_) break;
      tokens += reply->prompt.ids.size() + reply->ids.size();
      lot.push_back(std::move(*reply));
    }
    return lot;
  }

  std::vector<Generation> answer(const std::vector<Reply>& lot) {
    std::vector<Prompt> prompts;
    std::vector<ExpectedReply> expected;
    for (const auto& reply : lot) {
      prompts.push_back(reply.prompt);
      auto& own =
          expected.emplace_back(reply.ids, options_.steps.value_or(std::max(kLeastSteps, 2 * std::ssize(reply.ids))));
      if (const auto end = reply.end ? reply.end : boundaries_.eos) own.ids.push_back(*end);
    }
    auto reached = is_read_ ? 1 : reader_.progress();
    if (const auto most = options_.max_replies)
      reached = std::max(reached, static_cast<double>(counts_.replies + std::ssize(lot)) / static_cast<double>(*most));
    const auto tell = [&, each = (reached - progress_) / static_cast<double>(lot.size())](std::size_t, const auto&) {
      progress_ = std::min(progress_ + each, 1.0);
      if (options_.on_progress) options_.on_progress(progress_, {});
    };
    return generate_expecting(model_, prompts, expected, {.end_ids = boundaries_.end_ids, .adapter = options_.adapter},
                              {options_.batch_size.value_or(kDefaultBatch), tell});
  }

  /// As `generate` shows them: a model without a tokenizer has ids for text.
  [[nodiscard]] std::string text_of(std::span<const std::int64_t> ids, std::span<const std::int64_t> before) const {
    std::string text;
    if (!tokenizer_) {
      for (const auto id : ids) text += concat(text.empty() ? "" : ",", id);
      return text;
    }
    if (before.empty()) return tokenizer_->decode(ids);
    StreamDecoder decoder(*tokenizer_, {}, before);
    for (const auto id : ids) text += decoder.push(id);
    return text + decoder.finish();
  }

  void judge(const Reply& reply, const Generation& made) {
    const auto& before = reply.prompt.ids;
    const bool ended = made.stop == StopReason::end_id;
    Answer answer{.prompt = file_ || options_.on_answer ? text_of(before, {}) : "",
                  .reference = text_of(reply.ids, before),
                  .answer = text_of(std::span(made.ids).first(made.ids.size() - (ended ? 1 : 0)), before),
                  .ended = ended};
    const auto said = without_space(after_thought(answer.answer));
    const auto due = without_space(after_thought(answer.reference));
    // A reference that is all thought has nothing else to be judged by.
    answer.exact_match =
        ended && (due.empty() ? without_space(answer.answer) == without_space(answer.reference) : said == due);
    OrderedJson record{{"line", reply.line},      {"prompt", answer.prompt},           {"reference", answer.reference},
                       {"answer", answer.answer}, {"exact_match", answer.exact_match}, {"ended", ended}};
    if (const auto wanted = calls_.read(due); !wanted.empty()) {
      const auto given = calls_.read(said);
      const auto name_of = [](const Json& call) { return call["name"]; };
      answer.tool_name_match = std::ranges::equal(given, wanted, {}, name_of, name_of);
      answer.tool_arguments_match = given == wanted;
      record["reference_calls"] = wanted;
      record["answer_calls"] = given;
      record["tool_name_match"] = *answer.tool_name_match;
      record["tool_arguments_match"] = *answer.tool_arguments_match;
    }
    counts_.add(answer);
    if (file_) file_->add(record);
    if (options_.on_answer) options_.on_answer(answer);
  }

  const Decoder& model_;
  const EvaluateOptions& options_;
  std::optional<Tokenizer> tokenizer_;
  BoundaryIds boundaries_;
  CallFormat calls_;
  ReplyReader reader_;
  std::optional<AnswerFile> file_;
  AnswerCounts counts_;
  bool is_read_ = false;
  double progress_ = 0;
};

}  // namespace

void require_answer_options(const EvaluateOptions& options) {
  for (const auto& [name, value] : {std::pair("steps", options.steps), std::pair("batch_size", options.batch_size),
                                    std::pair("max_replies", options.max_replies)}) {
    if (value && !options.generate) fail(ErrorKind::usage, '`', name, "` needs `generate`.");
    if (value.value_or(1) < 1) fail(ErrorKind::usage, '`', name, "` must be at least 1.");
  }
  if (!options.output.empty() && !options.generate)
    fail(ErrorKind::usage, "`output` is for the model's answers, so it needs `generate`.");
  if (options.seq_len && options.generate)
    fail(ErrorKind::usage, "An answer is written from all of its prompt, so `seq_len` does not go with `generate`.");
}

std::optional<TaskScores> score_answers(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options) {
  return AnswerScorer(model, data, options).run();
}

}  // namespace tokengraft
