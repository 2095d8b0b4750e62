#pragma once

#include <cstdint>

#include "tokengraft/surgery/vocab_edit.h"

namespace tokengraft {

/// `rows` rounded up to `multiple_of`. Throws past the limit.
std::int64_t padded_rows(std::int64_t rows, std::int64_t multiple_of);

/// The plan in which no id moves: the table gets `rows`, rounded up to `multiple_of`, and old rows stay where they
/// fit. Ids that the tokenizer has beyond the old table count as new.
VocabEdit plan_growth(const Vocabulary& vocabulary, std::int64_t rows, std::int64_t multiple_of,
                      std::shared_ptr<const RowInitializer> initializer);

}  // namespace tokengraft
