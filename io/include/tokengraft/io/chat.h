#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tokengraft/core/chat_template.h"

namespace tokengraft {

struct Checkpoint;
class Tokenizer;

struct EncodedChat {
  std::vector<std::int64_t> ids;
  std::vector<bool> assistant;  ///< For each id: is it the assistant's content or end-of-turn token?
  std::vector<ChatTurn> turns;  ///< As in RenderedChat, counted in tokens.
};

/// Turns conversations into a model's ids. Build it once; any number of threads may use it.
///
///     ChatEncoder(checkpoint).encode(parse_messages(text, "--text"), {.add_generation_prompt = true}).ids
class ChatEncoder {
 public:
  /// Takes the templates and special tokens from the tokenizer's files. Throws if there is no template.
  explicit ChatEncoder(const Checkpoint& checkpoint);

  /// The same, with the checkpoint's tokenizer already loaded.
  ChatEncoder(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

  [[nodiscard]] RenderedChat render(const OrderedJson& messages, const ChatOptions& options = {}) const;
  [[nodiscard]] EncodedChat encode(const OrderedJson& messages, const ChatOptions& options = {}) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace tokengraft
