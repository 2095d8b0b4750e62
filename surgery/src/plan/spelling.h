#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokengraft/core/string_index.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/documents.h"

namespace tokengraft {

/// How a tokenizer's vocabulary writes text: " the" is "Ġthe", "▁the" or "the", and the end of "bathe" may be "##the".
struct Spelling {
  explicit Spelling(const TokenizerSpec& spec);

  /// The bytes that an entry of the vocabulary stands for, with the space that it implies.
  [[nodiscard]] std::string bytes_of(std::string_view entry) const;

  /// The byte of an entry such as "<0x0A>", if the tokenizer falls back on those.
  [[nodiscard]] std::optional<char> fallback_byte(std::string_view entry) const;

  /// A pre-token's characters, each with the marks that its place gives it.
  [[nodiscard]] std::vector<std::string> characters_of(std::string_view word) const;

  /// The same for an entry, which has its marks already.
  [[nodiscard]] std::vector<std::string> characters_of_entry(std::string_view entry) const;

  /// The entry that covers both.
  [[nodiscard]] std::string join(const std::string& left, const std::string& right) const;

  /// The text to give the tokenizer so that `passage` gets the tokens that it has within its document.
  [[nodiscard]] std::string_view text_of(const Passage& passage) const;

  std::string model;  ///< "BPE", "WordPiece", "Unigram" and so on.
  bool byte_level = false;
  bool byte_fallback = false;
  bool prepends_space = false;  ///< Even to a text that starts with one.
  std::string space;            ///< What stands for a space, as "▁" does; else empty.
  std::string prefix;           ///< Marks a piece inside a word.
  std::string suffix;           ///< Marks a word's last piece.
};

/// The tokenizer, if its model is of a kind whose entries `operation` can change.
const TokenizerSpec& editable_model(const std::optional<TokenizerSpec>& tokenizer, const char* operation);

/// The ids of the model's entries.
StringIndex entry_ids(const TokenizerSpec& spec);

/// The tokenizer of `spec`. If that is a GGUF file's which splits text in a way that we lack, it cuts words as GPT-2
/// does: its added tokens are still right, and its pieces nearly.
Tokenizer nearest_tokenizer(const TokenizerSpec& spec);

}  // namespace tokengraft
