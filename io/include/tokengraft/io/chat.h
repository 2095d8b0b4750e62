#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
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
  /// A token that frames the template's turns is ordinary text inside a message, where it would forge a turn.
  /// The reply of a message with "weight": 0 is not marked as the assistant's.
  [[nodiscard]] EncodedChat encode(const OrderedJson& messages, const ChatOptions& options = {}) const;

  /// A Document's messages in the shapes that this template reads: content as text or as parts, and so on.
  [[nodiscard]] OrderedJson fitted(OrderedJson messages) const;

  /// `encode` of the `fitted` messages, which refuses if the template would leave out any part of them or of the tools.
  /// Thoughts and tools' results first move to where this template reads them.
  /// With `closed`, a final reply that the template leaves open gets the token that ends it.
  [[nodiscard]] EncodedChat encode_whole(const OrderedJson& messages, const ChatOptions& options = {},
                                         bool closed = false) const;

  /// The token after which the assistant has finished: the last of its reply, or else the header that follows it.
  [[nodiscard]] std::optional<std::int64_t> turn_end() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// `ChatEncoder::turn_end`, or nothing if the model has no template that we can run.
std::optional<std::int64_t> turn_end_id(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

}  // namespace tokengraft
