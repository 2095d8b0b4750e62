#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/core/tokenizer.h"
#include "tokengraft/io/checkpoint.h"

namespace tokengraft {

/// What a draft must share with the model that it drafts for.
struct DraftTerms {
  std::int64_t rows = 0;             ///< Padding included.
  TokenizerSpec spec;                ///< Without the added tokens that have no row.
  std::vector<std::int64_t> before;  ///< The ids that are put before a text.
  std::vector<std::int64_t> after;
  std::vector<std::int64_t> end_ids;

  /// Opens the model's weights only if its config leaves the number of rows to a default.
  static DraftTerms of(const Checkpoint& model);
};

/// Refuses a model that can be neither a draft nor a target.
void require_generator(const Checkpoint& model);

}  // namespace tokengraft
