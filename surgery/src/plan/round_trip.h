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
  bool need_sparing = false;         ///< See `mend_prefixed_words`.
  bool can_be_whole = true;          ///< `single_word` lets them match.
};

/// SentencePiece-style pipelines put a space before each stretch of text, so also after an added token, and may drop
/// the one before it. This moves that step into the normalizer, which runs before normalized tokens are matched, and
/// changes no ids. Returns whether there was such a step. Call it before adding such tokens.
bool move_space_into_normalizer(TokenizerSpec& spec);

/// Does that, so that a word takes its own space, and lets `single_word` work. Call this before adding the words.
WordSpacing mend_word_spacing(TokenizerSpec& spec, bool whole_words);

/// Whether the pipeline puts a space before each stretch of text, and so after an added token, in a way that
/// `mend_marker_spacing` can mend. Llama 2's kind is left alone, as llama.cpp and its chat formats expect that space.
bool spaces_out_markers(const TokenizerSpec& spec);

/// Once the space has moved, makes `markers`, which must be normalized tokens, match as they are written and leave the
/// spaces around them as they were. The text after them gets no space of its own, and the text after older tokens still
/// does.
void mend_marker_spacing(TokenizerSpec& spec, std::span<const std::string> markers);

/// The same for words in a byte-level pipeline. They match as the normalizer leaves them.
void mend_prefixed_words(TokenizerSpec& spec, std::span<const std::string> words, bool whole_words);

}  // namespace tokengraft
