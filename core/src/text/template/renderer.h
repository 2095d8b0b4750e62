#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokengraft/core/chat_template.h"

#include "text/template/parser/syntax.h"
#include "text/template/value.h"

namespace tokengraft::jinja {

using Scope = std::map<std::string_view, Value>;

struct Rendering {
  std::string text;
  std::vector<ChatRange> generation_blocks;

  /// For each message that has one: the most that a single pass of a loop over the messages wrote for it.
  std::map<std::size_t, ChatRange> passes;

  /// The passes over messages that the template built itself, with their roles.
  std::vector<std::pair<std::string, ChatRange>> rebuilt_passes;
};

Rendering render(const Program& program, Scope variables);

}  // namespace tokengraft::jinja
