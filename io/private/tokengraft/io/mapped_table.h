#pragma once

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// A read-only mapping of its own, for a table of which few rows are read: touching one brings in no others.
/// Throws unless the bytes lie aligned in one file. Never write to the result.
at::Tensor map_table(const LazyTensor& table);

}  // namespace tokengraft
