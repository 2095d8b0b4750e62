#include "choices/reply_frame.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/io/chat_templates.h"
#include "tokengraft/io/without_space.h"

namespace tokengraft {
namespace {

/// It has what a template might escape or change.
constexpr std::string_view kTrialReply = "Zq \"x\" \\ <&>\nqz";

OrderedJson asking_chat(const char* question = "Which one") {
  return OrderedJson::array({{{"role", "user"}, {"content", question}}});
}

}  // namespace

bool is_added_token(const Tokenizer& tokenizer, std::int64_t id) {
  const auto token = tokenizer.token_of(id);
  return token && tokenizer.pre_tokens(*token).empty();
}

ReplyFrame::ReplyFrame(const Checkpoint& checkpoint, Tokenizer tokenizer, Ids end_ids)
    : tokenizer_(std::move(tokenizer)), encoder_(checkpoint, tokenizer_), end_ids_(std::move(end_ids)) {
  for (const auto& source : chat_template_sources(checkpoint)) sources_ += source.second.text;
  const auto chat = chat_with(std::string(kTrialReply));
  whole_ = chat.ids;
  const auto prompt_of = [&](const OrderedJson& messages) {
    return encoder_.encode(encoder_.fitted(messages), {.add_generation_prompt = true}).ids;
  };
  asking_ = prompt_of(asking_chat());
  const auto& turn = chat.turns.back();
  header_end_ = std::min(std::ranges::mismatch(whole_, asking_).in1 - whole_.begin(),
                         static_cast<std::ptrdiff_t>(turn.reply.begin));
  header_ = static_cast<std::ptrdiff_t>(turn.whole.begin);
  // A reply with no header of its own is opened by what follows the question. Either may lose its first tokens to the
  // question's last.
  if (header_ >= header_end_) header_ = 0;
  for (const auto* question : {"7", "x.", "x?", "x)", "x ", "x\n"}) {
    const auto other = prompt_of(asking_chat(question));
    const auto differs = std::mismatch(asking_.rbegin(), asking_.rend(), other.rbegin(), other.rend()).first;
    header_ = std::max(header_, asking_.rend() - differs);
  }
  if (header_ >= header_end_) fail(ErrorKind::unsupported, "The chat template writes nothing before a reply.");
  // A token that is not an added one may depend on those before it.
  start_ = header_;
  while (start_ > 0 && !is_added_token(tokenizer_, whole_[start_])) --start_;
  framed_ = from_start(chat);

  const auto text = tokenizer_.decode(framed_);
  const auto at = text.find(kTrialReply);
  if (at != std::string::npos && tokenizer_.encode(text, {.add_special_tokens = false}) == framed_)
    around_.emplace(text.substr(0, at), text.substr(at + kTrialReply.size()));
}

bool ReplyFrame::ends_at(std::int64_t id) const { return std::ranges::count(end_ids_, id) > 0; }

EncodedChat ReplyFrame::chat_with(const std::string& reply) const {
  auto messages = asking_chat();
  messages.push_back({{"role", "assistant"}, {"content", reply}});
  return encoder_.encode_whole(messages, {}, /*closed=*/true);
}

ReplyFrame::Ids ReplyFrame::from_start(const EncodedChat& chat) const {
  const auto reply = std::span(chat.ids).subspan(chat.turns.back().reply.begin);
  const auto end = std::ranges::find_if(reply, [&](std::int64_t id) { return ends_at(id); });
  if (end == reply.end()) fail(ErrorKind::unsupported, "The chat template ends a reply with no end token.");
  return {chat.ids.data() + start_, std::to_address(end) + 1};
}

std::optional<ReplyFrame::OpenTurn> ReplyFrame::open_turn(std::span<const std::int64_t> prompt) const {
  const auto header = std::ranges::find_end(prompt, std::span(whole_).subspan(header_, header_end_ - header_));
  const std::span rest(header.end(), prompt.end());
  if (header.empty() || std::ranges::any_of(rest, [&](std::int64_t id) { return ends_at(id); })) return std::nullopt;
  const auto goes_as = [&](std::span<const std::int64_t> chat) {
    return std::ranges::mismatch(rest, chat.subspan(header_end_)).in1 == rest.end();
  };
  const auto lead = header_ - start_;
  return OpenTurn{header.begin() - prompt.begin() - lead, lead, goes_as(whole_) || goes_as(asking_)};
}

ReplyFrame::Ids ReplyFrame::cut(const std::string& reply, bool has_markers) const {
  if (!around_ || has_markers || without_space(reply) != reply) return from_start(chat_with(reply));
  return tokenizer_.encode(around_->first + reply + around_->second, {.add_special_tokens = false});
}

bool ReplyFrame::is_marker(std::int64_t id) const {
  return std::ranges::count(whole_, id) > 0 || sources_.find(*tokenizer_.token_of(id)) != std::string::npos;
}

}  // namespace tokengraft
