#pragma once

#include <map>

#include "tokengraft/surgery/row_init.h"

namespace tokengraft {

/// Gives the input table the rows of `vectors` that `row_of` names for their ids, and leaves all else to `otherwise`.
/// In a table that is the head too, they are placed where old text keeps its probability.
std::shared_ptr<const RowInitializer> vector_rows(const at::Tensor& vectors,
                                                  std::map<std::int64_t, std::int64_t> row_of, std::uint64_t seed,
                                                  const std::optional<Checkpoint>& model,
                                                  std::shared_ptr<const RowInitializer> otherwise);

}  // namespace tokengraft
