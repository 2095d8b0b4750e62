#pragma once

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/surgery/row_init.h"

#include "plan/spelling.h"

namespace tokengraft {

/// Cuts tokens that a vocabulary lacks into those that it has.
class PieceCutter {
 public:
  explicit PieceCutter(const TokenizerSpec& spec)
      : tokenizer_(nearest_tokenizer(spec)), spelling_(spec), unknown_(spec.unknown_id()) {}

  [[nodiscard]] std::vector<std::int64_t> cut(const NewToken& token) const;

 private:
  /// An entry may be the middle of a word, so it gets no space that it does not have.
  [[nodiscard]] std::vector<std::int64_t> cut_entry(std::string bytes) const;

  Tokenizer tokenizer_;
  Spelling spelling_;
  std::optional<std::int64_t> unknown_;
};

}  // namespace tokengraft
