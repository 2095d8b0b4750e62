#pragma once

#include <functional>

#include "tokengraft/core/detail/with_backward.h"

namespace tokengraft {

/// `step(inputs)`, which is run without a graph, and again with one when its gradient arrives.
at::Tensor checkpointed(const std::function<at::Tensor(const detail::Tensors&)>& step, const detail::Tensors& inputs);

}  // namespace tokengraft
