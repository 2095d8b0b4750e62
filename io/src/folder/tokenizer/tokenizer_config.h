#pragma once

#include <map>
#include <optional>
#include <string>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

enum class ClassKind : std::uint8_t {
  plain,       ///< Adds nothing to the generic class but defaults.
  with_logic,  ///< Such as MBart's language codes.
  python,      ///< Splits text in Python code, over a vocab.txt or vocab.json with plain ids.
};

/// What transformers reads beside the vocabulary: tokenizer_config.json, and for older folders
/// special_tokens_map.json and added_tokens.json.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const Checkpoint& checkpoint);

  /// The class that transformers would build, without "Tokenizer" and "Fast": "GPT2", "Bert". May be empty.
  [[nodiscard]] const std::string& family() const { return family_; }

  [[nodiscard]] ClassKind kind() const;

  /// For a folder that names no class and no known model type, whose files leave no doubt.
  void assume_family(const std::string& family) { family_ = family; }

  [[nodiscard]] std::optional<bool> flag(const std::string& key) const;
  [[nodiscard]] std::map<std::string, std::string> roles() const;

  /// Adds the tokens that these files name and `spec` lacks.
  void add_tokens_to(TokenizerSpec& spec) const;

 private:
  [[nodiscard]] std::optional<AddedToken> role_token(std::size_t role) const;
  [[nodiscard]] std::vector<AddedToken> special_tokens() const;

  Json settings_;
  Json legacy_added_;
  std::string family_;
};

}  // namespace tokengraft
