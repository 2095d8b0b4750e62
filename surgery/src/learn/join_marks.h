#pragma once

#include <string>
#include <vector>

#include "tokengraft/io/documents.h"
#include "tokengraft/io/tokenizer_files.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

/// Finds the combining marks at which `update.spec` cuts the words of `corpus`, in `scripts` if any are given, and
/// makes its pre-tokenizer take them for letters. Returns whether there were any.
bool join_marks(TokenizerUpdate& update, const Vocabulary& vocabulary, const Corpus& corpus,
                const std::vector<std::string>& scripts);

}  // namespace tokengraft
