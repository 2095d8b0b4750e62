#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// Rows `ids` of `table`, in that order. Nothing is read.
LazyTensor take_rows(const LazyTensor& table, const std::vector<std::int64_t>& ids);

/// `table` with `values` for its rows `ids`, in its own dtype. The other rows are the stored bytes.
LazyTensor replace_rows(const LazyTensor& table, const std::vector<std::int64_t>& ids, const LazyTensor& values);

}  // namespace tokengraft
