#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "tokengraft/core/string_index.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/tokenizer_update.h"

namespace tokengraft {

/// Edits a tokenizer a token at a time, each step in constant time.
class TokenizerEditor {
 public:
  /// `spec` must outlive this.
  explicit TokenizerEditor(const TokenizerSpec& spec);

  TokenizerUpdate& update() { return update_; }

  /// The token that is spelled so, added or an entry.
  [[nodiscard]] std::optional<std::int64_t> find(const std::string& token) const;

  /// The one token that the text encodes as already, if there is one. A word counts as the normalizer leaves it.
  std::optional<std::int64_t> encoded_as(const std::string& text);

  /// Gives `token` the next id.
  std::int64_t add(AddedToken token);

  /// Gives the next id to a character of two bytes, as an entry of a byte-level BPE.
  std::int64_t add_as_merge(const std::string& character);
  /// Makes an entry, of `token`'s id, match as an added token does.
  const AddedToken& list(AddedToken token);

  /// Makes a token that exists a special one, with the same id.
  const AddedToken& make_special(const std::string& text);

  std::int64_t rename(const std::string& from, const std::string& to, bool special);

 private:
  void index_entries();
  [[nodiscard]] std::optional<std::size_t> entry_place(const std::string& text) const;
  [[nodiscard]] bool is_reserved(const std::string& token) const;
  [[nodiscard]] std::string normal_form(const std::string& word) const;

  const TokenizerSpec& original_;
  TokenizerUpdate update_;
  std::int64_t next_id_;
  bool byte_level_ = false;
  bool has_gaps_ = false;
  StringIndex entries_;  ///< Places in the model's vocabulary. It keeps the old texts of renamed entries too.
  std::unordered_map<std::string, std::size_t> added_;   ///< Places among the added tokens.
  std::unordered_map<std::string, std::int64_t> words_;  ///< The ids of normalized added tokens, by their normal forms.
  std::optional<Tokenizer> normalizer_;
  std::optional<std::optional<Tokenizer>>
      tokenizer_;  ///< Of `original_`, once it is wanted. Empty within if we cannot run it.
};

}  // namespace tokengraft
