#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tokengraft/surgery/row_init.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// A vocabulary's tokens by what they stand for, so that two tokenizers can be compared whatever their spelling.
class TokenIndex {
 public:
  /// Leaves out the tokens that have no row.
  TokenIndex(const TokenizerSpec& spec, std::int64_t rows);

  /// By rising id. An entry's text is its bytes.
  [[nodiscard]] const std::vector<NewToken>& tokens() const { return tokens_; }

  /// The token that stands for `text`. Of several, the one that the tokenizer would use.
  [[nodiscard]] std::optional<std::int64_t> find(const std::string& text) const;

  /// For each of `other.tokens()`, the id here of the same token, or -1. No id is given twice.
  [[nodiscard]] std::vector<std::int64_t> match(const TokenIndex& other) const;

 private:
  std::vector<NewToken> tokens_;
  /// The ids for each text, best first: "a" may be an entry, and "<0x61>" too.
  std::unordered_map<std::string, std::vector<std::int64_t>> ids_;
};

}  // namespace tokengraft
