#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/piece.h"

namespace tokengraft::tokenizing {

/// Remembers what a normalizer makes of each character alone, so that one look-up stands for all its steps. Any number
/// of threads may use it at once.
class CharacterForms {
 public:
  using FormOf = std::function<std::string(std::string_view character)>;

  /// Calls `use` with the forms of the piece's characters, joined and without origins. Returns false instead if one of
  /// them is too long to keep, or holds a mark that might change places with a neighbour's.
  bool rewrite(const Piece& piece, const FormOf& form_of, const std::function<void(const Piece&)>& use) const;

 private:
  /// By code point: up to seven bytes, and in the last one their count plus 1. 0 until the character is met.
  mutable std::vector<std::atomic<std::uint64_t>> forms_ = std::vector<std::atomic<std::uint64_t>>(0x10000);
};

}  // namespace tokengraft::tokenizing
