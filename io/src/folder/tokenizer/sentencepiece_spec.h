#pragma once

#include <optional>

#include "tokengraft/io/sentencepiece.h"

#include "folder/tokenizer/tokenizer_config.h"

namespace tokengraft {

/// The normalizer that runs SentencePiece's compiled rules.
OrderedJson character_map_step(std::string_view character_map);

/// The tokenizer that transformers makes of a SentencePiece model, but for its post-processor. Nothing for a class that
/// we do not follow.
std::optional<TokenizerSpec> spec_of_sentencepiece(SentencePieceModel model, const Checkpoint& checkpoint,
                                                   const TokenizerConfig& config);

}  // namespace tokengraft
