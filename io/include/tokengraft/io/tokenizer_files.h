#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";

/// Reads tokenizer.json, else vocab.json with merges.txt, else vocab.txt, else a SentencePiece model, and adds the
/// tokens that transformers would add from the config files. Gives nothing if there is no tokenizer.
std::optional<TokenizerSpec> load_tokenizer_spec(const Checkpoint& checkpoint);

/// Throws if there is no tokenizer.
Tokenizer load_tokenizer(const Checkpoint& checkpoint);

/// The text of the token in each of the roles "bos", "eos", "pad", "unk", "cls", "sep" and "mask" that has one:
/// from the config files, else the default of the tokenizer's class.
std::map<std::string, std::string> special_token_roles(const Checkpoint& checkpoint);

/// An edited tokenizer, with what the files around tokenizer.json must learn of the edit.
struct TokenizerUpdate {
  TokenizerSpec spec;
  std::map<std::string, std::string> roles;    ///< Those that change: "eos" to its new token.
  std::map<std::string, std::string> renames;  ///< Old text to new.
  std::vector<std::string> new_specials;
  /// The edit changed the normalizer, pre-tokenizer or decoder, which transformers' named classes would rebuild.
  bool pipeline_changed = false;
  /// By name, "default" among them. They replace the model's.
  std::optional<std::map<std::string, std::string>> chat_templates;
};

}  // namespace tokengraft
