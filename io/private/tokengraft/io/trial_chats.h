#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <utility>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/trial.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {

// A template is a program, so what it does is found by giving it small conversations.

using RenderChat = std::function<RenderedChat(const OrderedJson& messages, const ChatOptions& options)>;

/// Texts that no template writes of its own.
inline constexpr const char* kQuestion = "qzq";
inline constexpr const char* kAnswer = "xzx";

inline OrderedJson chat_message(const char* role, OrderedJson content) {
  return {{"role", role}, {"content", std::move(content)}};
}

inline constexpr const char* kCallId = "abcdefghi";  ///< Mistral's templates take no other length.

/// A reply that calls the tool `name`.
inline OrderedJson chat_call(const char* name, const OrderedJson& arguments, OrderedJson content = "") {
  auto reply = chat_message("assistant", std::move(content));
  reply["tool_calls"].push_back(
      {{"id", kCallId}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
  return reply;
}

inline bool names_a_thought(std::string_view marker) {
  return std::ranges::any_of(std::array{"think", "thought", "reason"},
                             [&](const char* word) { return lower_case(marker).find(word) != std::string::npos; });
}

/// Nothing if the template refuses the conversation, which is the answer to the question that it puts.
inline std::optional<RenderedChat> trial(const RenderChat& render, const OrderedJson& messages,
                                         const ChatOptions& options = {.mark_turns = false}) {
  return unless_refused([&] { return render(messages, options); });
}

}  // namespace tokengraft
