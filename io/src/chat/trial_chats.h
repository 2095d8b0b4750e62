#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/trial.h"

namespace tokengraft {

// A template is a program, so what it does is found by giving it small conversations.

using RenderChat = std::function<RenderedChat(const OrderedJson& messages, const ChatOptions& options)>;

/// Texts that no template writes of its own.
inline constexpr const char* kQuestion = "qzq";
inline constexpr const char* kAnswer = "xzx";

inline OrderedJson chat_message(const char* role, OrderedJson content) {
  return {{"role", role}, {"content", std::move(content)}};
}

/// Nothing if the template refuses the conversation, which is the answer to the question that it puts.
inline std::optional<RenderedChat> trial(const RenderChat& render, const OrderedJson& messages,
                                         const ChatOptions& options = {.mark_turns = false}) {
  return unless_refused([&] { return render(messages, options); });
}

}  // namespace tokengraft
