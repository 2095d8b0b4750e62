#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tokengraft/core/chat_template.h"

namespace tokengraft {

/// What a token is to LLoPA.
enum class TokenPart : std::uint8_t {
  prompt,
  bos,
  system,      ///< Whatever else stands before the first turn that is not the system's.
  turn_start,  ///< The first token of an assistant's turn, header included.
  turn,        ///< Any later one.
};

[[nodiscard]] constexpr bool is_in_turn(TokenPart part) {
  return part == TokenPart::turn_start || part == TokenPart::turn;
}

/// One part for each of `ids`, or nothing if no turn is the assistant's. `turns` are counted in tokens. A turn without
/// a header, such as a completion, starts at the token before it, from which its first is predicted.
std::vector<TokenPart> mark_parts(std::span<const std::int64_t> ids, const std::vector<ChatTurn>& turns,
                                  std::optional<std::int64_t> bos);

}  // namespace tokengraft
