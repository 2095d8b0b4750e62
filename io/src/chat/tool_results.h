#pragma once

#include "chat/template_habits.h"

namespace tokengraft {

/// `messages`, with each of Gemma's `tool_responses` as a message of the role "tool", for a template that reads no
/// other.
OrderedJson with_results_as_messages(OrderedJson messages);

/// For a template that writes tools' results inside the turn that called them. `chat` is its rendering of `messages`.
/// Such a turn takes in its results, and the assistant wrote all of it but them. The marker that opens the first result
/// is the assistant's, as that is where it stops.
void exclude_results(RenderedChat& chat, const OrderedJson& messages, const ChatOptions& options,
                     const RenderChat& render, const TemplateHabits& habits);

}  // namespace tokengraft
