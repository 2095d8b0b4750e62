#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

struct ChatOptions {
  bool add_generation_prompt = false;  ///< End with the header of the assistant's next turn.
  bool mark_turns = true;              ///< False where only the text or the ids are wanted.

  /// An object of whatever else the template reads: `tools`, `documents`, `enable_thinking`, `bos_token`.
  OrderedJson variables = OrderedJson::object();
  bool continue_final_message = false;  ///< End where the last message's content does, for the model to go on with it.
};

/// [begin, end), in bytes of a RenderedChat or in tokens of an EncodedChat.
struct ChatRange {
  std::size_t begin = 0;
  std::size_t end = 0;
  bool operator==(const ChatRange&) const = default;
};

struct ChatTurn {
  std::string role;
  ChatRange whole;  ///< From its header to the next turn's. Empty if the template folds the message into another.
  ChatRange reply;  ///< An assistant's content and end-of-turn token; empty for other roles.
};

struct RenderedChat {
  std::string text;

  /// One for each message, then one for the generation prompt if it was asked for. What precedes the first is the
  /// template's own: BOS, or a default system prompt.
  std::vector<ChatTurn> turns;

  /// What the assistant wrote: the template's generation blocks if it has any, else the turns' replies.
  std::vector<ChatRange> assistant;
};

/// A compiled chat template, which renders as transformers' `apply_chat_template` does. Copies are cheap, and any
/// number of threads may render at once.
class ChatTemplate {
 public:
  /// Errors begin with `name` and the line. Jinja that we lack is refused here, or when it is reached.
  explicit ChatTemplate(std::string_view source, std::string name = "The chat template");

  /// `messages` is a list of objects, each with a `role`.
  [[nodiscard]] RenderedChat render(const OrderedJson& messages, const ChatOptions& options = {}) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

/// Parses and checks a JSON list of messages. Key order is kept, since templates print tool calls. Errors name `what`.
OrderedJson parse_messages(std::string_view text, std::string_view what);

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
