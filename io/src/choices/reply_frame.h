#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/chat.h"

namespace tokengraft {

/// The text after such a token is cut as if nothing stood before it.
bool is_added_token(const Tokenizer& tokenizer, std::int64_t id);

/// What a chat template writes around a reply in training, learned from one small chat.
class ReplyFrame {
 public:
  using Ids = std::vector<std::int64_t>;

  /// Throws if the model has no template that shows a reply and ends it with one of `end_ids`.
  ReplyFrame(const Checkpoint& checkpoint, Tokenizer tokenizer, Ids end_ids);

  /// Where a prompt's last turn stands, if that is the assistant's and has not ended.
  struct OpenTurn {
    std::ptrdiff_t start = 0;  ///< The place in the prompt of the first id that `cut` gives.
    std::ptrdiff_t lead = 0;   ///< So many of those come before the header, where the prompt has its own.
    bool is_blank = false;     ///< It holds only what the template writes.
  };
  [[nodiscard]] std::optional<OpenTurn> open_turn(std::span<const std::int64_t> prompt) const;

  /// The tokens of that reply, from shortly before it to its end token. Unless it `has_markers`, which the template
  /// may treat apart, the template need not run.
  [[nodiscard]] Ids cut(const std::string& reply, bool has_markers) const;

  /// Whether the template writes or looks for that added token.
  [[nodiscard]] bool is_marker(std::int64_t id) const;

  [[nodiscard]] std::int64_t end_id() const { return framed_.back(); }

 private:
  [[nodiscard]] EncodedChat chat_with(const std::string& reply) const;
  [[nodiscard]] Ids from_start(const EncodedChat& chat) const;
  [[nodiscard]] bool ends_at(std::int64_t id) const;

  Tokenizer tokenizer_;
  ChatEncoder encoder_;
  Ids end_ids_;
  std::string sources_;
  Ids whole_;                      ///< The small chat.
  Ids asking_;                     ///< Its first turn, as a prompt.
  std::ptrdiff_t start_ = 0;       ///< In those: where a cut starts.
  std::ptrdiff_t header_ = 0;      ///< The ids from here
  std::ptrdiff_t header_end_ = 0;  ///< to here open a reply, in training and in a prompt alike.
  Ids framed_;                     ///< The cut of the small chat's reply.
  std::optional<std::pair<std::string, std::string>> around_;  ///< Its text around a reply that stays as it is.
};

}  // namespace tokengraft
