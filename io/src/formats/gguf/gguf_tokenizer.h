#pragma once

#include <string>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"

namespace tokengraft {

/// Sets the `tokenizer.` keys, with a token for each row. Refuses a tokenizer that llama.cpp would run otherwise.
/// Sets the model's name too, which llama.cpp takes for a hint about the tokenizer.
void set_tokenizer(GgufFile& file, const Checkpoint& checkpoint, const DecoderConfig& network, const std::string& name);

}  // namespace tokengraft
