#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tokengraft/core/generation.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"
#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// Texts that a model writes without its adapter, and without the tokens that it has yet to learn.
class OwnSamples {
 public:
  using Ids = std::vector<std::int64_t>;

  OwnSamples(std::shared_ptr<const Decoder> model, const Checkpoint& checkpoint, Ids unknown_ids);

  /// Of up to `length` tokens, each from the start token and a random one.
  [[nodiscard]] std::vector<Ids> texts(std::int64_t count, std::int64_t length, std::uint64_t seed) const;

  /// Chats up to the assistant's turn, with a user's message that the model wrote. None if it has no template of its
  /// own.
  [[nodiscard]] std::vector<Prompt> questions(std::int64_t count, std::int64_t length, std::uint64_t seed) const;

  /// `texts`, half of which are such chats with their answers, if there can be any.
  [[nodiscard]] std::vector<Ids> mixed(std::int64_t count, std::int64_t length, std::uint64_t seed) const;

 private:
  [[nodiscard]] std::vector<Prompt> openings(std::int64_t count, std::uint64_t seed) const;
  [[nodiscard]] std::vector<Ids> continued(std::vector<Prompt> prompts, std::int64_t steps, std::uint64_t seed) const;

  std::shared_ptr<const Decoder> model_;
  Ids unknown_ids_;
  Ids end_ids_;
  Ids start_;
  Ids before_message_;  ///< What the template puts around a user's only message. Both are empty if there is no chat.
  Ids after_message_;
};

/// `mixed` samples without end. An item has about `seq_len` tokens, and depends on its number alone.
BatchSource endless_samples(OwnSamples writer, std::int64_t seq_len, std::uint64_t seed);

}  // namespace tokengraft
