#pragma once

#include <cstdint>

#include "tokengraft/io/bytes.h"
#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// `old`, which is `table`'s tensor, after the edit. Kept rows remain byte ranges of it where the vocabulary is its
/// first axis. Nothing is read until the result is. Both targets of `apply` go through here.
LazyTensor edit_table(const VocabEdit& edit, const Table& table, const LazyTensor& old, std::uint64_t stream, bool tied,
                      bool quantized = false);

}  // namespace tokengraft
