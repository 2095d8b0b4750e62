#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/chat_template.h"

#include "text/template/renderer.h"

namespace tokengraft::jinja {

/// Where the generation prompt starts in `prompted`, given the same `count` messages rendered without it.
std::size_t generation_prompt_begin(const Rendering& prompted, const Rendering& plain, std::size_t count);

struct TurnHints {
  std::vector<std::string> roles;
  std::string header;                       ///< What the template writes to prompt the assistant.
  std::optional<std::size_t> prompt_begin;  ///< Set if the text ends with that.
  bool marks_generation = false;
};

/// Divides a rendering into turns, and finds what the assistant wrote.
RenderedChat find_turns(Rendering rendering, const TurnHints& hints);

}  // namespace tokengraft::jinja
