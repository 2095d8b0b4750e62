#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

namespace tokengraft {

/// One id of a vocabulary. It points into a TokenizerSpec.
struct TokenSlot {
  std::string_view text;              ///< Empty for a spare row.
  const AddedToken* added = nullptr;  ///< Null for an entry of the tokenizer's model.
  double score = 0;

  [[nodiscard]] bool is_entry() const { return !text.empty() && added == nullptr; }
};

/// How an edited vocabulary stands to the file's. Both specs must outlive it.
struct VocabularyChange {
  /// `kept_rows` has, for each new id, the old id whose row it has, or -1.
  VocabularyChange(const TokenizerSpec& old_spec, std::int64_t old_rows, const TokenizerSpec& new_spec,
                   const std::vector<std::int64_t>& kept_rows);

  const TokenizerSpec& before;
  const TokenizerSpec& after;
  std::vector<TokenSlot> old_tokens;
  std::vector<TokenSlot> tokens;
  std::vector<std::int64_t> old_ids;  ///< For each new id, the old one with its text, or -1.
  std::vector<std::int64_t> new_ids;  ///< For each old id, the new one with its text, else with its row, or -1.

  /// Whether it is still the file's tokenizer, less some tokens and with others after them. If not, the file's rules
  /// for splitting text and its scores no longer hold.
  [[nodiscard]] bool continues() const;
};

}  // namespace tokengraft
