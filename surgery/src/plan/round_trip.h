#pragma once

#include <span>
#include <string>

#include "tokengraft/core/tokenizer_spec.h"

// An added token bypasses the tokenizer's model, but not its decoder, and it cuts the text around it in two. These
// functions undo the damage that this does.

namespace tokengraft {

/// Whether `text` begins like a word of a script that puts spaces between words.
bool is_word(const std::string& text);

/// Whether a byte-level decoder would take `text` for a spelling of other bytes, as it takes "café" for "caf\xE9".
bool reads_as_other_bytes(const std::string& text);

/// Puts steps ahead of a byte-level decoder so that each of `tokens` decodes to itself. Returns whether it had to.
bool mend_byte_level_decoder(TokenizerSpec& spec, std::span<const std::string> tokens);

/// How added words fare in a pipeline.
struct WordSpacing {
  bool changed = false;              ///< The pipeline had to.
  bool take_their_space = false;     ///< The normalizer makes "▁cat" of "cat".
  bool ignores_second_mark = false;  ///< It makes the same of "▁cat".
  bool can_be_whole = true;          ///< `single_word` lets them match.
};

/// SentencePiece-style pipelines put a space before each stretch of text, so also after an added word, and may drop
/// the one before it. With that step moved into the normalizer, which runs before words are matched, a word takes its
/// own space and nothing else changes. Call this before adding the words.
WordSpacing mend_word_spacing(TokenizerSpec& spec, bool whole_words);

/// Where the pipeline drops the space before an added token, makes each of `tokens` decode with one. Returns whether it
/// had to.
bool mend_dropped_spaces(TokenizerSpec& spec, std::span<const std::string> tokens);

}  // namespace tokengraft
