#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

#include "text/tokenizer/models/trie.h"
#include "text/tokenizer/piece.h"

namespace tokengraft::tokenizing {

/// Cuts added tokens out of a text: the leftmost first, and there the longest.
class AddedTokenMatcher {
 public:
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens = {});

  /// Calls `sink` in order, with kAbsent as the id of the text between tokens. No piece is empty.
  /// No token is cut that starts at one of the input's offsets `literal`, for which `piece` must have origins.
  void split(const Piece& piece, const std::function<void(const Piece&, std::int32_t id)>& sink,
             std::span<const std::size_t> literal = {}) const;

 private:
  std::vector<AddedToken> tokens_;
  Trie trie_;
};

}  // namespace tokengraft::tokenizing
