#pragma once

#include <cstdint>
#include <optional>

#include "tokengraft/surgery/vocab_edit.h"
#include "tokengraft/surgery/vocabulary.h"

namespace tokengraft {

struct ResizeOptions {
  std::optional<std::int64_t> rows;  ///< By default as many as now, or as the tokenizer needs if that is more.
  std::int64_t multiple_of = 1;      ///< Rounds `rows` up.
  InitOptions init;
};

/// Plans a table of another size, with the same tokenizer. Only padding can be cut.
VocabEdit resize(const Vocabulary& vocabulary, const ResizeOptions& options);
VocabEdit resize(const Checkpoint& base, const ResizeOptions& options);

}  // namespace tokengraft
