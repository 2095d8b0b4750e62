#pragma once

#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// The ids that a model's template puts before, between and after an odd number of `messages`, of the user and the
/// assistant in turn, up to where the next reply begins. Empty if it has no template that frames them so.
std::vector<std::vector<std::int64_t>> chat_frame(const Checkpoint& checkpoint, const Tokenizer& tokenizer,
                                                  std::size_t messages);

}  // namespace tokengraft
