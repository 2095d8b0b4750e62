#include "scores/answers.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <unordered_set>

#include "tokengraft/core/expected_replies.h"
#include "tokengraft/io/boundary_ids.h"
#include "tokengraft/io/prompt.h"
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
  std::int64_t malformed = 0;  ///< References whose calls cannot be read.
  std::int64_t hits = 0;
  double gain = 0;  ///< A reply has one right answer, so the best order gains 1.

  void add(const Answer& answer) {
    ++replies;
    exact += answer.exact_match ? 1 : 0;
    ended += answer.ended ? 1 : 0;
    calling += answer.tool_name_match ? 1 : 0;
    names += answer.tool_name_match.value_or(false) ? 1 : 0;
    arguments += answer.tool_arguments_match.value_or(false) ? 1 : 0;
    hits += answer.rank ? 1 : 0;
    gain += answer.rank ? 1 / std::log2(static_cast<double>(*answer.rank) + 1) : 0;
  }

  [[nodiscard]] TaskScores scores(std::optional<std::int64_t> beams) const {
    const auto share = [](std::int64_t part, std::int64_t all) {
      return static_cast<double>(part) / static_cast<double>(all);
    };
    TaskScores made{{{"replies", replies}, {"exact_match", share(exact, replies)}, {"ended", share(ended, replies)}},
                    concat("Of ", replies, " answers, ", as_percent(share(exact, replies)), " match exactly, and ",
                           as_percent(share(ended, replies)), " end.\n")};
    if (beams) {
      const double ndcg = gain / static_cast<double>(replies);
      made.values.update({{"beams", *beams}, {"hit_rate", share(hits, replies)}, {"ndcg", ndcg}});
      made.summary += concat("Among ", *beams, " beams, the hit rate is ", as_percent(share(hits, replies)),
                             ", and nDCG ", std::fixed, std::setprecision(3), ndcg, ".\n");
    }
    if (malformed > 0) made.values["malformed_tool_calls"] = malformed;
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
        reader_(model, options.adapter, data, tokenizer_, boundaries_.end_ids),
        writing_{.end_ids = boundaries_.end_ids, .adapter = options.adapter} {
    if (options.beams) writing_.beams = {*options.beams, options.length_penalty.value_or(BeamOptions().length_penalty)};
    if (options.choices && !tokenizer_)
      fail(ErrorKind::not_found, "The model has no tokenizer, which `choices` needs.");
    if (options.choices) choices_.emplace(model.checkpoint, *tokenizer_, model_.config().vocab_size, *options.choices);
    if (options.choices) {
      for (const auto& choice : *options.choices) choice_texts_.insert(without_space(after_thought(choice)));
    }
    if (!options.output.empty()) file_.emplace(model, data, options);
  }

  std::optional<TaskScores> run() {
    const Stopwatch clock;
    for (auto lot = read_lot(); !lot.empty(); lot = read_lot()) {
      const auto made = answer(lot);
      for (std::size_t i = 0; i < lot.size(); ++i) judge(lot[i], i, made[i]);
    }
    if (counts_.replies > 0 || reader_.has_long_replies()) reader_.warn_of_skipped();
    if (counts_.replies == 0) return std::nullopt;
    if (unoffered_ > 0) {
      warn(concat("The choices lack ", unoffered_, " of the ", counts_.replies,
                  " references, which count as misses. The first is ", first_unoffered_, "."));
    }
    if (file_) file_->commit();
    auto scores = counts_.scores(options_.beams);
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
      note_any_malformed_call(*reply);
      lot.push_back(std::move(*reply));
    }
    return lot;
  }

  void note_any_malformed_call(const Reply& reply) {
    const auto reference = text_of(reply.ids, reply.prompt);
    const auto due = without_space(after_thought(reference));
    if (!calls_.opens_call(due) || !calls_.read(due).empty()) return;
    ++counts_.malformed;
    reader_.note_malformed_call();
  }

  std::vector<Generation> answer(const std::vector<Reply>& lot) {
    prompts_.clear();
    for (const auto& reply : lot) prompts_.push_back(reply.prompt);
    if (choices_) writing_.constraint = choices_->after(prompts_);
    const auto least = std::max(kLeastSteps, writing_.constraint.least_steps + 1);
    std::vector<ExpectedReply> expected;
    for (const auto& reply : lot) {
      auto& own = expected.emplace_back(reply.ids, options_.steps.value_or(std::max(least, 2 * std::ssize(reply.ids))));
      if (const auto end = reply.end ? reply.end : boundaries_.eos) own.ids.push_back(*end);
    }
    auto reached = is_read_ ? 1 : reader_.progress();
    if (const auto most = options_.max_replies)
      reached = std::max(reached, static_cast<double>(counts_.replies + std::ssize(lot)) / static_cast<double>(*most));
    const auto tell = [&, each = (reached - progress_) / static_cast<double>(lot.size())](std::size_t, const auto&) {
      progress_ = std::min(progress_ + each, 1.0);
      if (options_.on_progress) options_.on_progress(progress_, {});
    };
    return generate_expecting(model_, prompts_, expected, writing_,
                              {options_.batch_size.value_or(kDefaultBatch), tell});
  }

  /// As `generate` shows them.
  [[nodiscard]] std::string text_of(std::span<const std::int64_t> ids, const Prompt& before) const {
    if (tokenizer_ && before.ids.empty()) return tokenizer_->decode(ids);
    return text_of_reply(tokenizer_, {}, {&before, 1}, 0, ids);
  }

  /// The reference as a choice would write it: its prompt may have left some last tokens to it. A choice keeps its text
  /// as it was given, which a tokenizer need not give back for the reference, so the two are also compared by these.
  [[nodiscard]] std::vector<std::int64_t> reference_ids(const Reply& reply, std::size_t number) const {
    const auto left = std::span(reply.prompt.ids).subspan(prompts_[number].ids.size());
    std::vector<std::int64_t> ids(left.begin(), left.end());
    ids.insert(ids.end(), reply.ids.begin(), reply.ids.end());
    return ids;
  }

  void note_if_no_choice(const Reply& reply, std::size_t number, std::string_view due) {
    if (choice_texts_.contains(due)) return;
    const auto next = writing_.constraint.next(number, reference_ids(reply, number));
    if (std::ranges::find_first_of(next, boundaries_.end_ids) != next.end()) return;
    if (unoffered_++ == 0) first_unoffered_ = concat(in_quotes(due), ", on line ", reply.line);
  }

  void judge(const Reply& reply, std::size_t number, const Generation& made) {
    const auto written = [&](const std::vector<std::int64_t>& ids) {
      return text_of_reply(tokenizer_, writing_, prompts_, number, ids);
    };
    const bool ended = made.stop == StopReason::end_id;
    Answer answer{.prompt = file_ || options_.on_answer ? text_of(reply.prompt.ids, {}) : "",
                  .reference = text_of(reply.ids, reply.prompt),
                  .answer = written(made.ids),
                  .ended = ended};
    const auto said = without_space(after_thought(answer.answer));
    const auto due = without_space(after_thought(answer.reference));
    // A reference that is all thought has nothing else to be judged by. A choice is whole without its end token.
    const auto matches = [&](const std::string& text, std::span<const std::int64_t> ids, StopReason stop) {
      if (choices_ && std::ranges::equal(reference_ids(reply, number),
                                         ids.first(ids.size() - (stop == StopReason::end_id ? 1 : 0))))
        return true;
      return (stop == StopReason::end_id || choices_) &&
             (due.empty() ? without_space(text) == without_space(answer.reference)
                          : without_space(after_thought(text)) == due);
    };
    if (choices_) note_if_no_choice(reply, number, due);
    answer.exact_match = matches(answer.answer, made.ids, made.stop);
    OrderedJson record{{"line", reply.line},      {"prompt", answer.prompt},           {"reference", answer.reference},
                       {"answer", answer.answer}, {"exact_match", answer.exact_match}, {"ended", ended}};
    for (const auto& beam : made.beams) {
      answer.beams.push_back(written(beam.ids));
      if (!answer.rank && matches(answer.beams.back(), beam.ids, beam.stop)) answer.rank = std::ssize(answer.beams);
      record["beams"].push_back({{"text", answer.beams.back()}, {"score", beam.score}});
    }
    if (options_.beams) record["rank"] = answer.rank ? OrderedJson(*answer.rank) : OrderedJson();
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
  GenerateOptions writing_;
  std::optional<ReplyChoices> choices_;
  std::unordered_set<std::string_view> choice_texts_;  ///< As they are compared.
  std::int64_t unoffered_ = 0;                         ///< References that are none of the choices.
  std::string first_unoffered_;
  std::vector<Prompt> prompts_;  ///< Of the lot.
  std::optional<AnswerFile> file_;
  AnswerCounts counts_;
  bool is_read_ = false;
  double progress_ = 0;
};

}  // namespace

void require_answer_options(const EvaluateOptions& options) {
  for (const auto& [name, value] : {std::pair("steps", options.steps), std::pair("batch_size", options.batch_size),
                                    std::pair("max_replies", options.max_replies), std::pair("beams", options.beams)}) {
    if (value && !options.generate) fail(ErrorKind::usage, '`', name, "` needs `generate`.");
    if (value.value_or(1) < 1) fail(ErrorKind::usage, '`', name, "` must be at least 1.");
  }
  if (options.choices && !options.generate) fail(ErrorKind::usage, "`choices` needs `generate`.");
  if (options.length_penalty && !options.beams) fail(ErrorKind::usage, "`length_penalty` needs `beams`.");
  if (!options.output.empty() && !options.generate)
    fail(ErrorKind::usage, "`output` is for the model's answers, so it needs `generate`.");
  if (options.seq_len && options.generate)
    fail(ErrorKind::usage, "An answer is written from all of its prompt, so `seq_len` does not go with `generate`.");
}

std::optional<TaskScores> score_answers(const OpenModel& model, const DataFiles& data, const EvaluateOptions& options) {
  return AnswerScorer(model, data, options).run();
}

}  // namespace tokengraft
