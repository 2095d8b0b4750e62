#pragma once

#include "tokengraft/io/bytes.h"

namespace tokengraft {

/// Moves each weight to one of the two values of q8_0 around it, with odds that leave its mean as it is. Weights that
/// came out of blocks lie on a grid, to which the nearest value would take a small change back. The draws depend only
/// on a weight's place. Rows must be whole blocks.
LazyTensor rounded_at_random_for_q8_0(const LazyTensor& tensor);

}  // namespace tokengraft
