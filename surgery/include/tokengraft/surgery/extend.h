#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/documents.h"
#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

struct ExtendOptions {
  std::int64_t count =
      2000;  ///< Of new tokens. A corpus with too few pairs that occur twice gives fewer, with a warning.
  std::vector<std::string> scripts;  ///< Unicode names, such as "Greek". If any, new tokens are in those scripts only.
  InitOptions init;
  std::int64_t multiple_of = 1;  ///< Pads the table to a multiple of this.
  /// Where the pre-tokenizer cuts words at the combining marks that the corpus uses, makes it take those for letters.
  /// Text without them is split as before. The corpus is then read twice, and the result cannot be written as GGUF.
  bool join_marks = false;
};

/// Plans the tokens that shorten `corpus` most, as entries of the tokenizer's own model: merges for BPE, pieces for
/// WordPiece and Unigram. Old ids stay. Reads the corpus once; memory follows its distinct words.
VocabEdit extend(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options = {});
VocabEdit extend(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options = {});

/// The bytes that each of `edit.added` stands for: " the", and not "Ġthe". Some are part of a character.
std::vector<std::string> added_texts(const VocabEdit& edit);

/// What a text costs with a tokenizer.
struct TokenStats {
  std::int64_t tokens = 0;  ///< Without those that are put around a text.
  std::int64_t words = 0;   ///< Runs of text between spaces, tabs and line ends.
  std::int64_t bytes = 0;
  std::int64_t unknown = 0;  ///< Of the tokens, those that stand for text which the tokenizer cannot spell.

  [[nodiscard]] double tokens_per_word() const;
};

/// Streams `text` once. The model needs no weights.
TokenStats token_stats(const Checkpoint& model, const Corpus& text);

struct ExtendSavings {
  struct AtCount {
    std::int64_t count = 0;  ///< Of new tokens.
    TokenStats held_out;
  };
  std::vector<AtCount> counts;  ///< Rising. The first is 0, for the tokenizer as it is.
};

/// What `extend` would save with `options.count` tokens, and with a half, a quarter and an eighth of them. Without
/// `held_out`, it learns from most of the corpus, and measures on the rest. Empty if there is too little for that.
ExtendSavings extend_savings(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options = {},
                             const std::optional<Corpus>& held_out = std::nullopt);

/// As `tokenize --stats` and `extend --dry-run` give them.
Json json_of(const TokenStats& stats);
Json json_of(const ExtendSavings& savings);

}  // namespace tokengraft
