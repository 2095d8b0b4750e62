#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/chat_template.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/trial_chats.h"

namespace tokengraft {

/// What a chat template expects and writes, found by rendering a few small conversations.
struct TemplateHabits {
  TemplateHabits(const RenderChat& render, const Tokenizer& tokenizer);

  /// `messages`, in their normal form, in the shapes below.
  [[nodiscard]] OrderedJson fitted(OrderedJson messages) const;

  bool takes_text = true;          ///< As a message's content.
  bool takes_parts = false;        ///< A list of {"type": "text", "text"}.
  bool wants_null = false;         ///< In place of the empty content of a message that calls tools.
  bool wants_string = false;       ///< A call's arguments as JSON text.
  std::vector<std::string> frame;  ///< The added tokens that it writes around turns.
  std::optional<std::int64_t> turn_end;
  bool leaves_replies_open = false;  ///< It writes nothing after a reply but the next turn.
  std::string closing;               ///< From the end of such a reply to that of `turn_end`.
  std::string call_closing;          ///< The same for a reply that calls a tool: to the end of the result's header.
  bool folds_tool_messages = false;  ///< It writes a message of the role "tool" inside the turn that made the call.
  bool scores_responses = false;     ///< It writes a reply's `tool_responses` among what the assistant wrote.
};

/// The text of a content that is a string or text parts; nothing for any other.
std::optional<std::string> text_of_content(const OrderedJson& content);

/// As a template's `tojson` writes it.
std::string json_text(const OrderedJson& value);

bool has_role(const OrderedJson& message, const char* role);
bool is_tool_result(const OrderedJson& message);

/// Whether it has `tool_responses`, in which Gemma's format keeps results beside their calls.
bool carries_results(const OrderedJson& message);

}  // namespace tokengraft
