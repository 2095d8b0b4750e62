#pragma once

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/ops.h"

namespace tokengraft {

at::Tensor activate(const at::Tensor& x, Activation activation);

/// [T, 2 n], the gate and then what it gates, to activation(gate) * up.
LinearInput activate_gated(const at::Tensor& x, Activation activation, Ops ops);

}  // namespace tokengraft
