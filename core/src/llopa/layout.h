#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tokengraft/core/llopa.h"

namespace tokengraft {

/// Packed documents, as they are built.
struct TokenList {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> lengths;
  std::vector<std::int64_t> sources;  ///< The row of the stream before from which each token's state comes.

  void add(std::int64_t id, std::int64_t position, std::int64_t source);
  [[nodiscard]] std::int64_t size() const { return std::ssize(ids); }
  [[nodiscard]] PackedTokens packed() const;

  /// Tokens [begin, end) of a list that holds one document.
  [[nodiscard]] PackedTokens packed(std::int64_t begin, std::int64_t end) const;
};

/// Which tokens each half of the model runs on.
struct LlopaLayout {
  TokenList lower;                        ///< Its sources are rows of the input; a slot's is the row past its end.
  TokenList upper;                        ///< One document for each turn. Its sources are rows of `lower`.
  std::vector<std::int64_t> turn_rows;    ///< The rows of `upper` that belong to turns.
  std::vector<std::int64_t> turn_places;  ///< The same tokens, as rows of the input.
};

/// Slots make the lower layers run each turn on a copy of all before it. The turns are then dealt into several
/// layouts, none much larger than the input. There is no layout if there is no turn.
std::vector<LlopaLayout> lay_out(const Llopa& llopa, const PackedTokens& tokens, std::span<const TokenPart> parts);

}  // namespace tokengraft
