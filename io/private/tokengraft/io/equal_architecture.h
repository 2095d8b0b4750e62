#pragma once

#include "tokengraft/core/tokenizer_spec.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// Whether transformers would put another tokenizer in place of `tokenizer`, whatever class the folder names. It does
/// for qwen2 models.
bool overrides_tokenizer(const Checkpoint& model, const TokenizerSpec& tokenizer);

/// If so, stores the model as an architecture that computes the same and leaves the tokenizer alone, or throws.
void free_tokenizer_from_architecture(Checkpoint& model, const TokenizerSpec& tokenizer);

/// The same for a model whose tokenizer files may have replaced those of `source`. It stays as it is unless the new
/// ones are misread in a way that the old were not.
void free_brought_tokenizer(Checkpoint& model, const Checkpoint& source);

/// The same for a GGUF file that becomes a folder. Until then it keeps its architecture, as llama.cpp has no such rule.
Checkpoint with_files_tokenizer_freed(Checkpoint model);

}  // namespace tokengraft
