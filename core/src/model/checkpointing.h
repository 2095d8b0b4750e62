#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// `step(hidden)`, which is run without a graph, and again with one when its gradient arrives.
at::Tensor checkpointed(const std::function<at::Tensor(const at::Tensor&)>& step, const at::Tensor& hidden);

}  // namespace tokengraft
