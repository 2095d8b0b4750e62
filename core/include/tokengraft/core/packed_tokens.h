#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/token_parts.h"

namespace tokengraft {

/// Documents laid end to end, with no padding. A token attends within its own document.
struct PackedTokens {
  at::Tensor ids;                     ///< I64 [T], on the CPU. Within LLoPA's pass, slot i has id -1 - i.
  at::Tensor positions;               ///< I64 [T], on the CPU. They may skip or repeat: windows count tokens.
  std::vector<std::int64_t> lengths;  ///< Of the documents: each positive, T in all.
  std::vector<TokenPart> parts;       ///< One for each token, or none. Only LLoPA reads them.

  /// One document, or with a cache the part of one that starts at `first_position`.
  static PackedTokens of(std::span<const std::int64_t> ids, std::int64_t first_position = 0);

  /// Each document's positions start at 0.
  static PackedTokens pack(const std::vector<std::vector<std::int64_t>>& documents);

  /// `count` documents, from that one on.
  [[nodiscard]] PackedTokens document(std::size_t index, std::size_t count = 1) const;

  [[nodiscard]] std::int64_t size() const { return ids.size(0); }
};

}  // namespace tokengraft
