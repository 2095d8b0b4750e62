#pragma once

#include "formats/gguf/gguf_file.h"
#include "formats/gguf/read/gguf_header.h"
#include "formats/gguf/rewrite/vocabulary_change.h"

namespace tokengraft {

/// Sets the tokens, their types and scores, and the merges, for a vocabulary that `continues`. A token that was in the
/// file keeps the text, the type and the score that it had there.
void set_token_lists(GgufFile& file, const GgufHeader& header, const VocabularyChange& change);

}  // namespace tokengraft
