#pragma once

#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>

// Shared between the library's modules, and no part of its API.

namespace tokengraft::detail {

using Tensors = std::vector<at::Tensor>;

/// Returns a gradient, which may be undefined, for each input. It should capture no activation: those in `saved` are
/// freed once it has run.
using Backward = std::function<Tensors(const at::Tensor& gradient, const Tensors& saved)>;

/// Enters `output`, a new tensor computed out of autograd's sight, in the graph as a function of `inputs`.
at::Tensor with_backward(at::Tensor output, const Tensors& inputs, Tensors saved, Backward backward);

}  // namespace tokengraft::detail
