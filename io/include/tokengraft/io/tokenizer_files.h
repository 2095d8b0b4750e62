#pragma once

#include <map>
#include <optional>
#include <string>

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

}  // namespace tokengraft
