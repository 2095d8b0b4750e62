#pragma once

#include <map>

#include "tokengraft/surgery/row_init.h"

namespace tokengraft {

enum class VectorUse : std::uint8_t {
  input_rows,  ///< They are taken as they are where that is safe. An untied head gets none.
  layout,      ///< Only their distances matter, and a head's rows follow them too.
};

struct TokenVectors {
  at::Tensor vectors;
  std::map<std::int64_t, std::int64_t> row_of;  ///< A new id, to its row of `vectors`.
  VectorUse use = VectorUse::input_rows;
};

/// Starts those ids' rows from their vectors, and leaves all else to `otherwise`. Rows that predict are placed where
/// old text keeps its probability.
std::shared_ptr<const RowInitializer> vector_rows(TokenVectors given, std::uint64_t seed,
                                                  const std::optional<Checkpoint>& model,
                                                  std::shared_ptr<const RowInitializer> otherwise);

}  // namespace tokengraft
