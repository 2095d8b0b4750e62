#pragma once

#include <cstdint>

#include "ops/cpu/panel_product.h"

// A product for a few dozen tokens, as a batch that decodes has. Too few to repay packing the weights, they lie in the
// lanes instead, and the weights are read in the order in which they are stored.
namespace tokengraft::kernels {

/// The tokens that go together. It needs `suits_panels`.
std::int64_t token_group();

/// out[t][n] = x[t] . weights[n], on one thread. `groups` is x as [groups, depth, token_group()], with zeros for tokens
/// past the last. The weights are contiguous.
void multiply_token_groups(const float* groups, const Matrix& weights, const Rows<float>& out);

}  // namespace tokengraft::kernels
