#include "conversation.h"

#include <algorithm>
#include <iostream>

#include <unistd.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/notice.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/written_reply.h"

namespace tokengraft::cli {
namespace {

std::optional<std::string> next_message() {
  const bool is_typed = ::isatty(STDIN_FILENO) != 0;
  for (std::string line;;) {
    if (is_typed) std::cerr << "> " << std::flush;
    if (!std::getline(std::cin, line)) {
      if (is_typed) std::cerr << '\n';
      return std::nullopt;
    }
    if (is_typed && !is_utf8(line)) {
      warn("That line is not UTF-8. Type it again.");
      continue;
    }
    require_utf8(line, "The message");
    if (line.ends_with('\r')) line.pop_back();
    const auto text = without_bom(line);
    if (text.find_first_not_of(" \t") != std::string_view::npos) return std::string(text);
  }
}

}  // namespace

OrderedJson converse(const Partner& partner, const std::optional<std::string>& system) {
  auto all = OrderedJson::array();
  if (system) {
    require_utf8(*system, "The system message");
    all.push_back({{"role", "system"}, {"content", *system}});
  }
  const auto first_turn = std::ssize(all);
  auto shown = all;
  const auto add = [&](const char* role, const std::string& content) {
    all.push_back({{"role", role}, {"content", content}});
    shown.push_back(all.back());
  };
  const auto room = partner.context - std::min(partner.reply_tokens, partner.context / 4);
  if (::isatty(STDIN_FILENO) != 0) std::cerr << "Type a message and press Enter. Ctrl-D ends the conversation.\n";
  bool has_forgotten = false;
  while (const auto message = next_message()) {
    add("user", *message);
    auto prompt = partner.encode(shown);
    while (std::ssize(prompt.ids) > room && std::ssize(shown) > first_turn + 1) {
      if (!std::exchange(has_forgotten, true))
        notify("The context is full, so from here on the model does not see the oldest turns.");
      shown.erase(shown.begin() + first_turn, shown.begin() + first_turn + 2);
      prompt = partner.encode(shown);
    }
    add("assistant", std::string(content_of_reply(partner.answer(std::move(prompt)))));
  }
  if (std::ssize(all) == first_turn)
    fail(ErrorKind::usage, "Standard input held no message. Type one, or give --prompt.");
  return all;
}

}  // namespace tokengraft::cli
