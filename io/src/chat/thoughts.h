#pragma once

#include <array>
#include <optional>
#include <string>

#include "chat/template_habits.h"

namespace tokengraft {

/// Where data sets and templates keep a reply's thought, if not in its content.
inline constexpr std::array kThoughtKeys = {"reasoning_content", "reasoning", "thinking", "thought"};

/// The reply whose thought must be learned. Templates drop the thoughts of earlier turns on purpose.
std::optional<std::size_t> final_reply(const OrderedJson& messages, const ChatOptions& options);

/// `messages`, with each thought where the template writes it. Where it would cut the final reply's out of the content,
/// that thought's markers are disguised. `source` is the template's.
OrderedJson with_thoughts_placed(OrderedJson messages, const ChatOptions& options, const RenderChat& render,
                                 const TemplateHabits& habits, const std::string& source);

bool ends_by_opening_a_thought(std::string_view text);

/// Undoes the disguise in a rendering. No offset moves.
void reveal_thought_markers(std::string& text);

}  // namespace tokengraft
