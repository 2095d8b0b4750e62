#include "chat/tool_results.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// `at`, or the end of the <...> that it lies inside.
std::size_t past_marker(std::string_view text, std::size_t at) {
  const auto before = text.substr(0, at).find_last_of("<> \n");
  const auto after = text.find_first_of("<> \n", at);
  const bool is_inside =
      before != std::string_view::npos && text[before] == '<' && after != std::string_view::npos && text[after] == '>';
  return is_inside ? after + 1 : at;
}

/// What the template writes for the results of `messages[reply]`, which end before `messages[end]`: all that a chat
/// with them has more than one without.
std::string text_of_results(const OrderedJson& messages, std::size_t reply, std::size_t end,
                            const OrderedJson& variables, const RenderChat& render, const TemplateHabits& habits) {
  auto call = messages[reply];
  call["content"] = "";
  auto answered = habits.fitted(OrderedJson::array({chat_message("user", kQuestion), call}));
  auto unanswered = answered;
  unanswered.back().erase("tool_responses");
  for (auto i = reply + 1; i < end; ++i) answered.push_back(messages[i]);
  const ChatOptions options{.mark_turns = false, .variables = variables};
  const auto with = render(answered, options).text;
  const auto without = render(unanswered, options).text;
  const auto [own, other] = std::ranges::mismatch(with, without);
  const auto last = std::mismatch(with.rbegin(), std::make_reverse_iterator(own), without.rbegin(),
                                  std::make_reverse_iterator(other));
  const auto begin = past_marker(with, own - with.begin());
  return with.substr(begin, std::max(begin, past_marker(with, last.first.base() - with.begin())) - begin);
}

}  // namespace

OrderedJson with_results_as_messages(OrderedJson messages) {
  auto result = OrderedJson::array();
  for (auto& message : messages) {
    if (!carries_results(message)) {
      result.push_back(std::move(message));
      continue;
    }
    const auto responses = message["tool_responses"];
    const auto calls = message.value("tool_calls", OrderedJson::array());
    // What such a message says follows its results.
    auto answer = chat_message("assistant", std::exchange(message["content"], ""));
    answer["role"] = message["role"];
    if (message.contains("weight")) answer["weight"] = message["weight"];
    message.erase("tool_responses");
    if (!calls.empty()) result.push_back(std::move(message));
    for (std::size_t n = 0; n < responses.size(); ++n) {
      const auto& given = responses[n];
      const auto& body = given.contains("response") ? given["response"] : given;
      auto tool = chat_message("tool", body.is_string() ? body.get<std::string>() : json_text(body));
      if (given.contains("name")) tool["name"] = given["name"];
      if (n < calls.size() && calls[n].contains("id")) tool["tool_call_id"] = calls[n]["id"];
      result.push_back(std::move(tool));
    }
    if (answer["content"] != OrderedJson("")) result.push_back(std::move(answer));
  }
  return result;
}

void exclude_results(RenderedChat& chat, const OrderedJson& messages, const ChatOptions& options,
                     const RenderChat& render, const TemplateHabits& habits) {
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!has_role(messages[i], "assistant")) continue;
    auto end = i + 1;
    while (habits.folds_tool_messages && end < messages.size() && is_tool_result(messages[end])) ++end;
    if (end == i + 1 && !(habits.scores_responses && carries_results(messages[i]))) continue;
    const auto results = text_of_results(messages, i, end, options.variables, render, habits);
    if (results.empty()) continue;

    auto& turn = chat.turns[i];
    turn.whole.end = chat.turns[end - 1].whole.end;
    const auto last = turn.whole.end;
    for (auto n = i + 1; n < end; ++n) chat.turns[n].whole = chat.turns[n].reply = {last, last};
    const auto text = std::string_view(chat.text).substr(0, last);
    auto begin = text.find(results, turn.reply.begin);
    if (begin == std::string_view::npos && options.continue_final_message && end == messages.size()) begin = last;
    if (begin == std::string_view::npos) {
      fail(ErrorKind::unsupported, "The chat template writes the tools' results inside message ", i + 1,
           ", where they cannot be told from the assistant's text. Put {% generation %} and {% endgeneration %} around "
           "that text in the template.");
    }
    const ChatRange answer{begin + results.size(), text.find_last_not_of(" \t\r\n") + 1};
    std::erase_if(chat.assistant,
                  [&](ChatRange range) { return range.begin >= turn.whole.begin && range.begin < last; });
    chat.assistant.push_back({turn.reply.begin, begin});
    if (answer.end > answer.begin) chat.assistant.push_back(answer);
    turn.reply.end = answer.end > answer.begin ? answer.end : begin;
  }
  std::ranges::sort(chat.assistant, {}, &ChatRange::begin);
}

}  // namespace tokengraft
