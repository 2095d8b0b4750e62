#include "chat/template_habits.h"

#include <algorithm>
#include <cctype>

namespace tokengraft {
namespace {

OrderedJson as_parts(const OrderedJson& text) { return OrderedJson::array({{{"type", "text"}, {"text", text}}}); }
bool holds(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

bool writes_content(const RenderChat& render, bool in_parts) {
  const auto content = [&](const char* text) { return in_parts ? as_parts(text) : OrderedJson(text); };
  const auto chat =
      trial(render, {chat_message("user", content(kQuestion)), chat_message("assistant", content(kAnswer))});
  return chat && holds(chat->text, kQuestion) && holds(chat->text, kAnswer) && !holds(chat->text, "'type'") &&
         !holds(chat->text, "\"type\"");
}

OrderedJson sample_call() { return chat_call(kAnswer, {{"kzk", 1}}); }

OrderedJson sample_tools() {
  const OrderedJson tool = {{"type", "function"},
                            {"function",
                             {{"name", "f"},
                              {"description", "f"},
                              {"parameters", {{"type", "object"}, {"properties", OrderedJson::object()}}}}}};
  return {{"tools", OrderedJson::array({tool})}};
}

void learn_calls(TemplateHabits& habits, const RenderChat& render) {
  for (const auto& [null, string] : {std::pair(false, false), {true, false}, {false, true}, {true, true}}) {
    std::tie(habits.wants_null, habits.wants_string) = std::pair(null, string);
    const auto chat = trial(render, habits.fitted({chat_message("user", kQuestion), sample_call()}),
                            {.mark_turns = false, .variables = sample_tools()});
    if (chat && holds(chat->text, kAnswer) && holds(chat->text, "kzk") && !holds(chat->text, "'kzk'")) return;
  }
  habits.wants_null = habits.wants_string = false;
}

/// An added token that is neither white space nor a word.
bool is_marker(const Tokenizer& tokenizer, std::int64_t id) {
  const auto text = tokenizer.token_of(id).value_or("");
  return text.find_first_not_of(" \t\r\n") != std::string_view::npos &&
         (tokenizer.is_special(id) ||
          (std::isalnum(static_cast<unsigned char>(text.front())) == 0 && tokenizer.pre_tokens(text).empty()));
}

void learn_frame(TemplateHabits& habits, const Encoding& tokens, const Tokenizer& tokenizer) {
  for (const auto id : tokens.ids) {
    if (!is_marker(tokenizer, id)) continue;
    const std::string text(*tokenizer.token_of(id));
    // Templates write an empty thought of their own, but a thought is the assistant's to write.
    if (!names_a_thought(text) && std::ranges::count(habits.frame, text) == 0) habits.frame.push_back(text);
  }
}

void learn_end(TemplateHabits& habits, const RenderedChat& chat, const Encoding& tokens, const Tokenizer& tokenizer) {
  if (chat.assistant.size() < 2) return;
  const auto& spans = tokens.spans;
  const auto last = chat.assistant.back();
  const auto content_end = chat.text.rfind(kAnswer) + std::string_view(kAnswer).size();
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (spans[i].end > content_end && spans[i].begin < last.end && is_marker(tokenizer, tokens.ids[i]))
      habits.turn_end = tokens.ids[i];
  }
  if (habits.turn_end) return;
  const auto reply_end = chat.assistant.front().end;
  const auto next = chat.text.find_first_not_of(" \t\r\n", reply_end);
  const auto header = std::ranges::find_if(spans, [&](const TextSpan& span) { return span.end > next; });
  habits.leaves_replies_open = true;
  if (header == spans.end() || !is_marker(tokenizer, tokens.ids[header - spans.begin()])) return;
  habits.turn_end = tokens.ids[header - spans.begin()];
  habits.closing = chat.text.substr(reply_end, header->end - reply_end);
}

void learn_results(TemplateHabits& habits, const RenderChat& render, const Tokenizer& tokenizer) {
  constexpr const char* kResult = "rzr";
  const auto rendered = [&](const OrderedJson& messages) {
    auto chat = trial(render, habits.fitted(messages), {.variables = sample_tools()});
    return chat && !chat->assistant.empty() ? chat : std::nullopt;
  };
  const auto scores_result = [&](const RenderedChat& chat) {
    const auto at = chat.text.find(kResult);
    return std::ranges::any_of(chat.assistant, [&](ChatRange range) { return at >= range.begin && at < range.end; });
  };
  const auto asked = OrderedJson::array({chat_message("user", kQuestion), sample_call()});
  auto messages = asked;
  messages.back()["tool_responses"] = OrderedJson::array({{{"name", kAnswer}, {"response", kResult}}});
  const auto beside = rendered(messages);
  habits.scores_responses = beside && scores_result(*beside);

  messages = asked;
  messages.push_back({{"role", "tool"}, {"content", kResult}, {"name", kAnswer}, {"tool_call_id", kCallId}});
  const auto alone = rendered(asked);
  const auto answered = rendered(messages);
  if (!alone || !answered || !holds(answered->text, kResult)) return;
  const auto call_end = alone->assistant.back().end;
  const auto reply_end = answered->assistant.back().end;
  const bool loses_end = reply_end < call_end && answered->text.starts_with(alone->text.substr(0, call_end));
  habits.folds_tool_messages = loses_end || scores_result(*answered);

  if (!habits.leaves_replies_open || habits.folds_tool_messages) return;
  const auto rest = answered->text.substr(reply_end);
  const auto tokens = tokenizer.encode_with_spans(rest, {.add_special_tokens = false});
  const auto next = rest.find_first_not_of(" \t\r\n");
  const auto header = std::ranges::find_if(tokens.spans, [&](const TextSpan& span) { return span.end > next; });
  if (header != tokens.spans.end() && tokenizer.is_special(tokens.ids[header - tokens.spans.begin()]))
    habits.call_closing = rest.substr(0, header->end);
}

}  // namespace

std::optional<std::string> text_of_content(const OrderedJson& content) {
  if (content.is_string()) return content.get<std::string>();
  if (!content.is_array()) return std::nullopt;
  std::string text;
  for (const auto& part : content) {
    const auto& piece = part.contains("text")                                                       ? part["text"]
                        : part.contains("value") && part.contains("type") && part["type"] == "text" ? part["value"]
                                                                                                    : part;
    if (!piece.is_string()) return std::nullopt;
    text += piece.get_ref<const std::string&>();
  }
  return text;
}

std::string json_text(const OrderedJson& value) {
  static const ChatTemplate kAsJson("{{ messages[0].content[0] | tojson }}");
  const auto messages = OrderedJson::array({chat_message("tool", OrderedJson::array({value}))});
  return kAsJson.render(messages, {.mark_turns = false}).text;
}

bool has_role(const OrderedJson& message, const char* role) {
  return message.contains("role") && message["role"] == role;
}

bool is_tool_result(const OrderedJson& message) { return has_role(message, "tool") || has_role(message, "ipython"); }

bool carries_results(const OrderedJson& message) {
  const auto found = message.find("tool_responses");
  return found != message.end() && found->is_array() && !found->empty();
}

TemplateHabits::TemplateHabits(const RenderChat& render, const Tokenizer& tokenizer)
    : takes_parts(writes_content(render, true)) {
  takes_text = !takes_parts || writes_content(render, false);
  learn_calls(*this, render);
  auto messages = OrderedJson::array({chat_message("system", "s")});
  for (int i = 0; i < 2; ++i)
    messages.insert(messages.end(), {chat_message("user", kQuestion), chat_message("assistant", kAnswer)});
  auto chat = trial(render, fitted(messages), {});
  messages.erase(0);
  if (!chat) chat = trial(render, fitted(messages), {});
  if (!chat) chat = trial(render, fitted(messages));
  if (!chat) return;
  const auto tokens = tokenizer.encode_with_spans(chat->text, {.add_special_tokens = false});
  learn_frame(*this, tokens, tokenizer);
  learn_end(*this, *chat, tokens, tokenizer);
  learn_results(*this, render, tokenizer);
}

OrderedJson TemplateHabits::fitted(OrderedJson messages) const {
  for (auto& turn : messages) {
    if (!turn.contains("content")) continue;
    auto& content = turn["content"];
    if (content.is_array() && !takes_parts) {
      if (auto text = text_of_content(content)) content = std::move(*text);
    }
    const bool calls = turn.contains("tool_calls");
    if (calls && wants_null && content == OrderedJson("")) content = nullptr;
    if (content.is_string() && !takes_text) content = as_parts(content);
    if (!calls || !wants_string) continue;
    for (auto& call : turn["tool_calls"]) {
      auto& arguments = call["function"]["arguments"];
      if (arguments.is_structured()) arguments = json_text(arguments);
    }
  }
  return messages;
}

}  // namespace tokengraft
