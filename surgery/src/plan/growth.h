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

/// The plan for a tokenizer that has gained the tokens `added`, after its last id. They take spare rows first. A spare
/// row that a config names moves out of their way, and where the vocabulary has a tail they go before it.
VocabEdit plan_new_tokens(const Vocabulary& vocabulary, TokenizerUpdate update, VocabEdit::TokenIds added,
                          std::int64_t multiple_of, std::shared_ptr<const RowInitializer> initializer);

/// Where that plan has put an id of `update`.
std::int64_t placed_id(const Vocabulary& vocabulary, std::int64_t added_count, std::int64_t id);

/// `tokenizers` numbers the added tokens that are no entry from the count of entries, so more entries would move them.
void pin_added_tokens(TokenizerSpec& spec);

}  // namespace tokengraft
