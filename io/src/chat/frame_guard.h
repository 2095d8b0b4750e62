#pragma once

#include <string>
#include <vector>

#include "tokengraft/core/chat_template.h"

namespace tokengraft {

// A marker inside a message is broken with a guard before the template sees it, and mended afterwards. That tells it
// from the markers that the template writes.

/// Guards each of `frame` in every string of `value`.
void guard_markers(OrderedJson& value, const std::vector<std::string>& frame);

/// Takes the guards out of `chat`, and returns where the markers that had them start.
std::vector<std::size_t> remove_guards(RenderedChat& chat);

/// Whether `guard_markers` would find any.
bool holds_markers(const OrderedJson& value, const std::vector<std::string>& frame);

}  // namespace tokengraft
