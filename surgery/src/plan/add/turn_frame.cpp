#include "plan/add/turn_frame.h"

#include <algorithm>
#include <tuple>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/io/trial_chats.h"

namespace tokengraft {
namespace {

/// The text before the first question, and the text after it without final white space. Both are empty if the template
/// refuses the chat.
std::pair<std::string, std::string> around_question(const std::string& source, const OrderedJson& messages,
                                                    bool prompted = false) {
  const ChatOptions options{prompted, false, {{"bos_token", ""}, {"eos_token", "."}}};
  const auto text = unless_refused([&] { return ChatTemplate(source).render(messages, options).text; }).value_or("");
  const auto at = std::min(text.size(), text.find(kQuestion));
  return {text.substr(0, at), text.substr(at, text.find_last_not_of(" \n") + 1 - at)};
}

/// Whether `marker` stands in `text` other than in a sentence, as a default system prompt may mention it.
bool stands_apart(std::string_view marker, std::string_view text) {
  for (auto at = text.find(marker); at != std::string_view::npos; at = text.find(marker, at + 1)) {
    const auto before = text.substr(0, at);
    if (std::ranges::count(before.substr(before.rfind('\n') + 1), ' ') < 3) return true;
  }
  return false;
}

}  // namespace

TurnFrame::TurnFrame(const std::string& source) {
  const auto user = chat_message("user", kQuestion);
  const auto reply = chat_message("assistant", kQuestion);
  std::tie(opening_, turns_) = around_question(source, {user, reply, user, reply});
  opening_ += '\n' + around_question(source, {chat_message("system", "s"), user, reply}).first;
  prompt_ = around_question(source, OrderedJson::array({user}), true).second;

  auto result = chat_message("tool", kQuestion);
  result["tool_call_id"] = kCallId;
  // Some templates take a call's arguments only as text, and some only a call with no content.
  for (const auto& arguments : {OrderedJson{{"a", "b"}}, OrderedJson("{}")}) {
    for (const auto& content : {OrderedJson(""), OrderedJson()}) {
      auto call = chat_call("fzf", arguments, content);
      call["reasoning_content"] = "r";
      const auto text = around_question(source, {user, call}).second;
      if (text.find("fzf") == std::string::npos) continue;
      call_ = text;
      const auto answered = around_question(source, {user, call, result}).second;
      // What precedes the call may change once it is no longer the last message.
      const auto ending = call_.substr(call_.rfind("fzf"));
      if (const auto at = answered.find(ending); at != std::string::npos)
        result_ = answered.substr(std::min(answered.size(), answered.find_first_not_of(" \n", at + ending.size())));
      return;
    }
  }
}

bool TurnFrame::frames(std::string_view marker) const {
  if (names_a_thought(marker)) return false;
  if (turns_.find(marker) != std::string::npos || result_.starts_with(marker)) return true;
  // Where a token ends each reply, a call may have one of its own.
  if (call_.ends_with(marker) && !turns_.ends_with(kQuestion) && !marker.starts_with("</")) return true;
  return call_.find(marker) == std::string::npos && stands_apart(marker, opening_);
}

bool TurnFrame::is_inside_replies(std::string_view marker) const {
  return !frames(marker) && (call_ + prompt_ + turns_).find(marker) != std::string::npos;
}

}  // namespace tokengraft
