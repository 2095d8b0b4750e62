#include "chat/thoughts.h"

#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/without_space.h"
#include "tokengraft/io/written_reply.h"

namespace tokengraft {
namespace {

/// How a family of models sets a thought apart in its reply.
struct ThoughtMarkers {
  std::string_view open;
  std::string_view close;
};

constexpr std::array<ThoughtMarkers, 4> kThoughtMarkers = {{{"<think>", "</think>"},
                                                            {"<|channel>thought", "<channel|>"},
                                                            {"<seed:think>", "</seed:think>"},
                                                            {"[THINK]", "[/THINK]"}}};

/// gpt-oss writes a reply as several messages, each in a channel.
constexpr std::string_view kChannel = "<|channel|>";

std::string_view after_analysis(std::string_view reply) {
  constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";
  constexpr std::string_view kFinal = "<|channel|>final<|message|>";
  while (reply.starts_with("<|channel|>analysis<|message|>")) {
    const auto next = reply.find(kNextMessage);
    if (next == std::string_view::npos) return {};
    reply.remove_prefix(next + kNextMessage.size());
  }
  return reply.substr(reply.starts_with(kFinal) ? kFinal.size() : 0);
}

constexpr const char* kThought = "tzt";

/// As many bytes, of which three are a noncharacter.
std::string disguised(std::string_view marker) { return std::string(marker).replace(1, 3, "\uFDD2"); }

struct Reply {
  std::string thought;
  std::string answer;
};

std::optional<Reply> split_thought(std::string_view content, const ThoughtMarkers& markers) {
  const auto close = content.rfind(markers.close);
  if (close == std::string_view::npos) return std::nullopt;
  auto thought = content.substr(0, close);
  // Where the prompt opens the thought, a model's own output has only its end.
  if (const auto open = thought.find(markers.open); open != std::string_view::npos) {
    if (!without_space(thought.substr(0, open)).empty()) return std::nullopt;
    thought.remove_prefix(open + markers.open.size());
  }
  if (without_space(thought).empty()) return std::nullopt;
  return Reply{std::string(thought), std::string(content.substr(close + markers.close.size()))};
}

/// Of a reply that opens with a thought in any family's markers.
std::optional<Reply> split_any_thought(std::string_view content) {
  for (const auto& markers : kThoughtMarkers) {
    if (without_space(content).starts_with(markers.open)) return split_thought(content, markers);
  }
  return std::nullopt;
}

/// Takes a thought out of `message`, from each key that has it. A key with another thought stays.
std::string take_thought(OrderedJson& message, std::string thought) {
  const auto given = message;
  for (const auto& [key, value] : given.items()) {
    if (std::ranges::count(kThoughtKeys, lower_case(key)) == 0) continue;
    const auto text = text_of_content(value).value_or("");
    if (without_space(thought).empty()) thought = text;
    if (without_space(text).empty() || without_space(text) == without_space(thought)) message.erase(key);
  }
  return thought;
}

/// Tries a thought in each place that a template may take it from.
struct ThoughtPlacer {
  const RenderChat& render;
  const TemplateHabits& habits;
  OrderedJson variables;
  const ThoughtMarkers* markers;  ///< Null if the template knows none.

  /// What is written for `reply`; the generation prompt if that is null.
  [[nodiscard]] std::string written(const OrderedJson& reply) const {
    auto messages = OrderedJson::array({chat_message("user", kQuestion)});
    if (!reply.is_null()) messages.push_back(reply);
    const auto chat = trial(render, habits.fitted(std::move(messages)), {reply.is_null(), false, variables});
    return chat ? chat->text.substr(std::min(chat->text.size(), chat->text.rfind(kQuestion))) : "";
  }

  /// Whether the thought is written, and no empty one beside it.
  [[nodiscard]] bool writes_once(OrderedJson reply, std::string_view open, std::string_view close) const {
    reply["content"] = concat(open, kThought, close, kAnswer);
    auto text = written(reply);
    reveal_thought_markers(text);
    return text.find(kThought) != std::string::npos && text.find(markers->close) == text.rfind(markers->close);
  }

  [[nodiscard]] const char* key_for(OrderedJson reply, const std::string& answer) const {
    reply["content"] = without_space(answer).empty() ? "" : kAnswer;
    for (const char* key : kThoughtKeys) reply[key] = concat(kThought, key, kThought);
    const auto text = written(reply);
    const auto* const found = std::ranges::find_if(
        kThoughtKeys, [&](const char* key) { return text.find(concat(kThought, key, kThought)) != std::string::npos; });
    return found == kThoughtKeys.end() ? nullptr : *found;
  }

  /// `thought`, after the white space that follows where the generation prompt opens one.
  [[nodiscard]] std::string as_prompted(const std::string& thought) const {
    const auto prompt = written(nullptr);
    if (!without_space(prompt).ends_with(markers->open)) return thought;
    return prompt.substr(prompt.rfind(markers->open) + markers->open.size()) +
           thought.substr(thought.find_first_not_of(" \t\r\n"));
  }

  /// Leaves `message` as it is if no place serves.
  void place(OrderedJson& message, bool is_final) const {
    const auto content = text_of_content(message.value("content", OrderedJson()));
    if (!content) return;
    const auto own = markers != nullptr ? split_thought(*content, *markers) : std::nullopt;
    const auto within = own ? own : split_any_thought(*content);
    auto bare = message;
    const auto thought = take_thought(bare, within ? within->thought : "");
    if (without_space(thought).empty()) return;
    if (own && writes_once(bare, markers->open, markers->close)) {
      message = std::move(bare);
    } else if (const char* key = key_for(bare, within ? within->answer : *content);
               key != nullptr && !bare.contains(key)) {
      bare[key] = within ? std::string(without_space(thought)) : thought;
      if (within) bare["content"] = std::string(without_space(within->answer));
      message = std::move(bare);
    } else if (is_final && markers != nullptr) {
      const auto [open, close] = std::pair(disguised(markers->open), disguised(markers->close));
      if (!writes_once(bare, open, close)) return;
      const auto answer = within ? std::string(without_space(within->answer)) : *content;
      const auto reply = own.value_or(
          Reply{concat('\n', without_space(thought), '\n'), (markers->close == "</think>" ? "\n\n" : "") + answer});
      bare["content"] = concat(open, as_prompted(reply.thought), close, reply.answer);
      message = std::move(bare);
    }
  }
};

}  // namespace

std::optional<std::size_t> final_reply(const OrderedJson& messages, const ChatOptions& options) {
  auto end = messages.size();
  while (!options.add_generation_prompt && end > 0 && is_tool_result(messages[end - 1])) --end;
  return end > 0 && has_role(messages[end - 1], "assistant") ? std::optional(end - 1) : std::nullopt;
}

OrderedJson with_thoughts_placed(OrderedJson messages, const ChatOptions& options, const RenderChat& render,
                                 const TemplateHabits& habits, const std::string& source) {
  const auto* const markers = std::ranges::find_if(kThoughtMarkers, [&](const ThoughtMarkers& known) {
    return source.find(known.open) != std::string::npos || source.find(known.close) != std::string::npos;
  });
  const ThoughtPlacer placer{render, habits, options.variables, markers == kThoughtMarkers.end() ? nullptr : markers};
  const auto last = final_reply(messages, options);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (has_role(messages[i], "assistant")) placer.place(messages[i], i == last);
  }
  return messages;
}

bool ends_by_opening_a_thought(std::string_view text) {
  return std::ranges::any_of(kThoughtMarkers, [&](const ThoughtMarkers& known) { return text.ends_with(known.open); });
}

std::string_view after_thought(std::string_view reply) {
  if (reply.starts_with(kChannel)) return after_analysis(reply);
  for (const auto& [open, close] : kThoughtMarkers) {
    const bool opens = without_space(reply).starts_with(open);
    const auto end = reply.find(close);
    // Where the prompt opens the thought, a model's own output has only its end.
    if (end != std::string_view::npos && (opens || end < reply.find(open))) return reply.substr(end + close.size());
    if (opens) return {};
  }
  return reply;
}

std::string_view content_of_reply(std::string_view reply) {
  if (!reply.starts_with(kChannel)) return reply;
  const auto said = after_analysis(reply);
  return said.substr(0, said.find(kChannel));
}

void reveal_thought_markers(std::string& text) {
  for (const auto& markers : kThoughtMarkers) {
    for (const auto marker : {markers.open, markers.close}) {
      const auto hidden = disguised(marker);
      for (auto at = text.find(hidden); at != std::string::npos; at = text.find(hidden, at))
        text.replace(at, marker.size(), marker);
    }
  }
}

}  // namespace tokengraft
