#pragma once

#include "ops/delta_rule.h"

namespace tokengraft {

/// `delta_rule` in f32, a token at a time. It keeps no state for the backward pass. `state` may be undefined.
at::Tensor cpu_delta_rule(const DeltaInput& input, std::span<const std::int64_t> lengths, const at::Tensor& state);

}  // namespace tokengraft
