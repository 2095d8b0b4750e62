#pragma once

#include <map>
#include <string>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// An edited tokenizer, with what the files around tokenizer.json must learn of the edit.
struct TokenizerUpdate {
  TokenizerSpec spec;
  std::map<std::string, std::string> roles;    ///< Those that change: "eos" to its new token.
  std::map<std::string, std::string> renames;  ///< Old text to new.
  std::vector<std::string> new_specials;
  /// The edit changed the normalizer, pre-tokenizer or decoder, which transformers' named classes would rebuild.
  bool pipeline_changed = false;
};

/// Writes `update` into `checkpoint.files`, so that every tokenizer file agrees. One that cannot is left out, with a
/// warning.
void store_tokenizer(Checkpoint& checkpoint, const TokenizerUpdate& update);

/// Whether `file` is part of a tokenizer: its vocabulary, its config or its chat template.
bool is_tokenizer_file(const std::string& file);

}  // namespace tokengraft
