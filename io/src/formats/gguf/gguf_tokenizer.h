#pragma once

#include <cstdint>

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Sets the `tokenizer.` keys, with a token for each of `rows`. Refuses a tokenizer that llama.cpp would run otherwise.
void set_tokenizer(GgufFile& file, const Checkpoint& checkpoint, std::int64_t rows);

}  // namespace tokengraft
