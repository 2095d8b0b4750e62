#pragma once

#include <ATen/core/grad_mode.h>

#include "tokengraft/core/detail/with_backward.h"
#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

inline bool needs_gradient(const at::Tensor& x) { return x.requires_grad() && at::GradMode::is_enabled(); }

/// A step that keeps only its input: whoever needs its result in the backward pass can compute that again.
/// `make(input)` gives the result, and `differentiate(input, gradient)` the input's gradient, out of autograd's sight.
template <class Make, class Differentiate>
LinearInput remade_step(const at::Tensor& input, const Make& make, const Differentiate& differentiate) {
  if (!needs_gradient(input)) return make(input);
  LinearInput result = detail::with_backward(make(input), {input}, {input},
                                             [differentiate](const at::Tensor& gradient, const detail::Tensors& saved) {
                                               return detail::Tensors{differentiate(saved[0], gradient)};
                                             });
  result.source = input.detach();
  result.remake = make;
  return result;
}

}  // namespace tokengraft
