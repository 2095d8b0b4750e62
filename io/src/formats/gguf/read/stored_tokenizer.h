#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"

#include "formats/gguf/read/gguf_header.h"

namespace tokengraft {

/// What a file's `tokenizer.` keys say.
struct StoredTokenizer {
  /// Gives llama.cpp's ids. Nothing if the file has no tokenizer, or one of a kind that we lack.
  std::optional<TokenizerSpec> spec;

  /// Why text cannot be cut, or else empty. There may still be a spec, with the tokens and merges.
  std::string refusal;

  std::map<std::string, std::int64_t> ids;   ///< By role: "bos", "eos", "pad", "unk", "cls", "sep" and "mask".
  std::map<std::string, std::string> roles;  ///< The texts of those that are special tokens.
  std::vector<std::int64_t> end_ids;
};

/// Throws if the keys contradict each other.
StoredTokenizer read_stored_tokenizer(const GgufHeader& header);

}  // namespace tokengraft
