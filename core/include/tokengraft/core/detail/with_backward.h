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

/// Computes a step's output again from what it saved.
using Remake = std::function<at::Tensor(const Tensors& saved)>;

/// Enters `output`, a new tensor computed out of autograd's sight, in the graph as a function of `inputs`.
/// Given `remake`, a later step of this kind that saves `output` holds no memory for it, and gets an equal tensor.
at::Tensor with_backward(at::Tensor output, const Tensors& inputs, Tensors saved, Backward backward,
                         Remake remake = {});

}  // namespace tokengraft::detail
