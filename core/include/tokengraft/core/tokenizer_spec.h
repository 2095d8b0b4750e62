#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokengraft/core/json.h"

namespace tokengraft {

/// Ids from here up are refused, so that a table indexed by id has a bounded size.
inline constexpr std::int64_t kMaxTokenIds = std::int64_t{1} << 24;

/// A token that is matched in the text before the tokenizer's model runs.
struct AddedToken {
  std::int64_t id = 0;
  std::string content;
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
  bool normalized = false;
  bool special = false;
};

struct VocabEntry {
  std::string text;  ///< As the file spells it: "Ġthe", "▁the", "##ing".
  std::int64_t id = 0;
  double score = 0;  ///< Unigram only.
};

/// The content of a tokenizer.json, as data to edit. Reading it does not require that we can run it.
struct TokenizerSpec {
  /// The whole file except `added_tokens`, `model.vocab` and `model.merges`. `model.type` is always set.
  OrderedJson pipeline;
  std::vector<VocabEntry> vocab;  ///< By rising id.
  std::vector<std::pair<std::string, std::string>> merges;
  /// In the file's order, with the ids that `tokenizers` really gives them, which need not be the file's.
  std::vector<AddedToken> added_tokens;

  /// Errors name `what`. Linear in the file's size.
  static TokenizerSpec parse(std::string_view text, std::string_view what);

  /// The text of a tokenizer.json.
  [[nodiscard]] std::string dump() const;

  /// Does to `added_tokens` what `tokenizers` does on loading: a token of `vocab` gets its id there, the others count
  /// on from the size of `vocab`, an empty one is dropped, and a repeated one only replaces the flags of the first.
  void renumber_added_tokens();

  /// Makes it put a text in lower case before all else.
  void lower_case_first();

  /// The largest id, plus one.
  [[nodiscard]] std::int64_t id_count() const;

  /// The id that the model gives to text that it cannot spell.
  [[nodiscard]] std::optional<std::int64_t> unknown_id() const;

  /// Each id's spelling; empty where an id has no token.
  [[nodiscard]] std::vector<std::string> tokens_by_id() const;
};

}  // namespace tokengraft
