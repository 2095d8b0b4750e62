#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

inline constexpr std::size_t kMaxTokenBytes = 4096;

struct AddTokensOptions {
  bool special = false;      ///< Matched before normalisation, and skipped by `skip_special_tokens`.
  bool single_word = false;  ///< Never matched inside a longer word.
  InitOptions init;
  std::int64_t multiple_of = 1;  ///< Pads the table to a multiple of this.
  /// "eos", "bos" or "pad" to its new token, which is added as a special one if need be.
  std::map<std::string, std::string> roles;
  /// A reserved token to its new text. It keeps its id and its row.
  std::map<std::string, std::string> renames;
};

/// Plans new tokens. They take the table's spare rows first, and those that exist already are reported and skipped.
VocabEdit add_tokens(Vocabulary vocabulary, const std::vector<std::string>& tokens,
                     const AddTokensOptions& options = {});
VocabEdit add_tokens(const Checkpoint& base, const std::vector<std::string>& tokens,
                     const AddTokensOptions& options = {});

/// Reads UTF-8 text with one token a line, or a JSON array of strings. Blank lines are skipped; spaces in any other
/// line belong to its token.
std::vector<std::string> read_token_list(const std::filesystem::path& path);

}  // namespace tokengraft
