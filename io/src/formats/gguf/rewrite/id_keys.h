#pragma once

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"
#include "formats/gguf/read/gguf_header.h"
#include "formats/gguf/rewrite/vocabulary_change.h"

namespace tokengraft {

/// Makes every key that holds ids name the same tokens as before, and then the roles and the end ids those of `edited`.
/// `opened` has the files that the source was opened with.
void set_id_keys(GgufFile& file, const GgufHeader& header, const VocabularyChange& change, const Checkpoint& opened,
                 const Checkpoint& edited);

}  // namespace tokengraft
