#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokengraft/core/tokenizer.h"

namespace tokengraft {

/// Encodes a text that arrives in pieces to the ids of the whole, without special tokens around it. Each token is
/// taken from an encoding that holds 4 KiB of text on both sides of it, which only a word longer than that can upset.
class PiecewiseEncoder {
 public:
  struct Part {
    std::vector<std::int64_t> ids;
    std::int64_t bytes = 0;  ///< Of the text that they cover.
  };

  /// The ids that no later text can change; all that are left, if `piece` is the last.
  Part push(const Tokenizer& tokenizer, std::string_view piece, bool last);

  /// The bytes pushed whose ids have not been given yet.
  [[nodiscard]] std::size_t held_bytes() const { return text_.size() - given_; }

 private:
  std::string text_;
  std::size_t given_ = 0;  ///< The bytes of `text_` that are only context.
};

}  // namespace tokengraft
