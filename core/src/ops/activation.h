#pragma once

#include "tokengraft/core/decoder_config.h"
#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

at::Tensor activate(const at::Tensor& x, Activation activation);

/// `activate`, for a linear layer. A GELU is remade for LoRA's gradient, and not kept.
LinearInput activate_ungated(const at::Tensor& x, Activation activation, Ops ops);

/// [T, 2 n], the gate and then what it gates, to activation(gate) * up.
LinearInput activate_gated(const at::Tensor& x, Activation activation, Ops ops);

/// [T, 2 n], a gate and what it gates by turns, to gate * sigmoid(1.702 gate) * (up + 1). Both are first cut at
/// `limit`, and up at its negative too.
at::Tensor activate_limited(const at::Tensor& x, double limit);

}  // namespace tokengraft
