#pragma once

#include <string_view>

namespace tokengraft {

// Both take a reply as a model wrote it, without its end token.

/// What follows its thought, in any family's markers. All of it if it has none, and nothing if the thought never ends.
std::string_view after_thought(std::string_view reply);

/// What a chat template takes back as the message's content. That is all of it, but for gpt-oss's channels.
std::string_view content_of_reply(std::string_view reply);

}  // namespace tokengraft
