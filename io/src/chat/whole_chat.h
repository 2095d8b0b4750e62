#pragma once

#include <string>

#include "chat/template_habits.h"

namespace tokengraft {

/// Throws, naming it, if any part of the messages or the tools is missing from `text`, which `render` made of them.
/// `source` is the template's, in which a role of its own would stand.
void require_whole_chat(const OrderedJson& messages, const ChatOptions& options, const std::string& text,
                        const RenderChat& render, const std::string& source);

}  // namespace tokengraft
