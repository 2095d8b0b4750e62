#pragma once

#include <string>

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

#include "formats/gguf/gguf_file.h"
#include "formats/gguf/token_rules.h"

namespace tokengraft {

/// llama.cpp leaves a control token out of the text that it writes. These are the types that its converter gives.
TokenType type_of_added(const AddedToken& token, bool goes_by_looks);

/// Sets the `tokenizer.` keys, with a token for each row. Refuses a tokenizer that llama.cpp would run otherwise.
/// Sets the model's name too, which llama.cpp takes for a hint about the tokenizer.
void set_tokenizer(GgufFile& file, const Checkpoint& checkpoint, const DecoderConfig& network, const std::string& name);

void set_merges(GgufFile& file, const TokenizerSpec& spec);

/// Refuses a tokenizer with more ids.
void require_rows_for(const TokenizerSpec& spec, std::int64_t rows);

}  // namespace tokengraft
