#pragma once

#include <cstdint>

#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Sets the `tokenizer.` keys, with a token for each of `rows`. Refuses a tokenizer that llama.cpp would run otherwise.
/// Sets the model's name too, which llama.cpp takes for a hint about the tokenizer.
void set_tokenizer(GgufFile& file, const Checkpoint& checkpoint, std::int64_t rows, const std::string& name);

}  // namespace tokengraft
