#include "scores/replies.h"

#include <algorithm>

#include "tokengraft/core/error.h"

namespace tokengraft {

ReplyReader::ReplyReader(const OpenModel& model, const AdapterChoice& adapter, const DataFiles& data,
                         std::optional<Tokenizer> tokenizer, std::vector<std::int64_t> end_ids)
    : examples_(data, model.checkpoint, model.model->config().vocab_size),
      notes_(data.notes),
      tokenizer_(std::move(tokenizer)),
      end_ids_(std::move(end_ids)),
      context_(model.model->config().context),
      needs_parts_(model.model->schedule({adapter}) != nullptr) {}

std::optional<Reply> ReplyReader::next() {
  while (ranges_.empty()) {
    auto example = examples_.next();
    if (!example) return std::nullopt;
    example_ = std::move(*example);
    find_replies();
  }
  const auto range = ranges_.front();
  ranges_.pop_front();
  return reply_at(range);
}

void ReplyReader::find_replies() {
  if (needs_parts_ && example_.lacks_turns()) fail_without_turns(examples_.place(example_.line));
  if (example_.turns.empty() && !example_.is_masked) {
    if (!example_.continues && !example_.ids.empty()) skip(texts_);
    return;
  }
  const auto& scored = example_.scored;
  for (auto begin = std::find(scored.begin(), scored.end(), true); begin != scored.end();) {
    const auto end = std::find(begin, scored.end(), false);
    if (end - scored.begin() > context_) {
      skip(long_replies_);
    } else {
      ranges_.push_back(
          {static_cast<std::size_t>(begin - scored.begin()), static_cast<std::size_t>(end - scored.begin())});
    }
    begin = std::find(end, scored.end(), true);
  }
}

Reply ReplyReader::reply_at(ChatRange range) const {
  const std::span ids(example_.ids);
  Reply reply{.line = example_.line};
  reply.prompt.ids.assign(ids.begin(), ids.first(range.begin).end());
  if (needs_parts_) reply.prompt.parts.assign(example_.parts.data(), example_.parts.data() + range.begin);

  // A template may count white space after the end token, and may close earlier turns with a token of their own.
  const auto is_blank = [&](std::size_t place) {
    return tokenizer_ && tokenizer_->decode(ids.subspan(place, 1)).find_first_not_of(" \t\r\n") == std::string::npos;
  };
  auto last = range.end - 1;
  while (last > range.begin && is_blank(last)) --last;
  const auto is_closed_by_last = [&](const ChatTurn& turn) {
    return turn.whole.begin < turn.reply.begin && turn.reply.end == last + 1 && turn.reply.end < ids.size() &&
           &turn != &example_.turns.back() && tokenizer_->is_special(ids[last]);
  };
  if (std::ranges::count(end_ids_, ids[last]) > 0 || std::ranges::any_of(example_.turns, is_closed_by_last)) {
    reply.end = ids[last];
    range.end = last;
  }
  reply.ids.assign(ids.subspan(range.begin).begin(), ids.first(range.end).end());
  return reply;
}

void ReplyReader::skip(Skipped& kind) {
  if (kind.count++ == 0) kind.first = examples_.place(example_.line);
}

void ReplyReader::warn_of_skipped() const {
  const auto tell = [&](const Skipped& kind, const char* verb, const std::string& what) {
    const auto note = concat("Did not ", verb, ' ', kind.count, what, ". The first is ", kind.first, ".");
    if (kind.count > 0 && notes_->insert(note).second) warn(note);
  };
  tell(texts_, "answer", " texts, which have no prompt");
  tell(long_replies_, "answer", concat(" replies that end past the model's context of ", context_, " tokens"));
  tell(malformed_calls_, "score the tool calls of", " replies, in which a call is malformed");
}

}  // namespace tokengraft
