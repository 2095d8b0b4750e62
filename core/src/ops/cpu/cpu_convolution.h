#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// `convolve` in f32, for contiguous taps. It keeps nothing for the backward pass.
at::Tensor cpu_convolve(const at::Tensor& x, const at::Tensor& taps, std::span<const std::int64_t> lengths);

}  // namespace tokengraft
