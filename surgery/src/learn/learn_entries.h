#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/surgery/extend.h"

#include "learn/passages.h"

namespace tokengraft {

/// A missing character, or two entries joined.
struct LearnedEntry {
  std::string text;
  std::string left;  ///< Empty for a character, as `right` is.
  std::string right;
  std::int64_t saved = 0;  ///< Tokens of the corpus, when it was learned.
};

struct Learned {
  std::vector<LearnedEntry> entries;
  std::int64_t longest_run = 0;  ///< In characters, of the words of a script without spaces; 0 if there are none.
  bool cut_at_marks = false;     ///< The pre-tokenizer cuts many of the corpus's words at their combining marks.
};

/// Continues BPE training from the way that `spec` cuts the corpus now, whatever its kind of model. Gives up to
/// `options.count` entries, each after its parts. `spec` must have its added tokens among its entries.
Learned learn_entries(const TokenizerSpec& spec, const Passages& corpus, const ExtendOptions& options);

/// The score that a Unigram model gives to an entry that should be used only where nothing else will do.
double lowest_score(const TokenizerSpec& spec);

}  // namespace tokengraft
