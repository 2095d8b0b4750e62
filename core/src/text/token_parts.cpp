#include <algorithm>

#include "tokengraft/core/chat_template.h"

namespace tokengraft {

std::vector<TokenPart> mark_parts(std::span<const std::int64_t> ids, const std::vector<ChatTurn>& turns,
                                  std::optional<std::int64_t> bos) {
  const auto spoken = std::ranges::find_if(turns, [](const ChatTurn& turn) { return turn.role != "system"; });
  if (ids.empty() || spoken == turns.end()) return {};
  std::vector parts(ids.size(), TokenPart::prompt);
  const auto mark = [&](std::size_t begin, std::size_t end, TokenPart part) {
    for (auto i = begin; i < std::min(end, parts.size()); ++i) parts[i] = part;
  };
  mark(0, spoken->whole.begin, TokenPart::system);
  if (ids.front() == bos) parts.front() = TokenPart::bos;
  for (const auto& turn : turns) {
    // The last may be a generation prompt, whose reply is still to come.
    if (turn.role != "assistant" || (turn.reply.begin == turn.reply.end && &turn != &turns.back())) continue;
    const auto begin = std::min(turn.whole.begin, std::max<std::size_t>(turn.reply.begin, 1) - 1);
    mark(begin, turn.whole.end, TokenPart::turn);
    mark(begin, begin + 1, TokenPart::turn_start);
  }
  if (std::ranges::none_of(parts, is_in_turn)) parts.clear();
  return parts;
}

}  // namespace tokengraft
