#pragma once

#include <cstdint>
#include <optional>

#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// llama.cpp's number for the pooling of an encoder or a sentence-transformers folder; nothing for any other model.
/// Refuses a pipeline whose vectors llama.cpp would not give.
std::optional<std::int64_t> gguf_pooling(const Checkpoint& checkpoint, std::int64_t context);

}  // namespace tokengraft
