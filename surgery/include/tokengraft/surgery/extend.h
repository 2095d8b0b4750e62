#pragma once

#include <cstdint>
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
};

/// Plans the tokens that shorten `corpus` most, as entries of the tokenizer's own model: merges for BPE, pieces for
/// WordPiece and Unigram. Old ids stay. Reads the corpus once; memory follows its distinct words.
VocabEdit extend(const Vocabulary& vocabulary, const Corpus& corpus, const ExtendOptions& options = {});
VocabEdit extend(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options = {});

}  // namespace tokengraft
