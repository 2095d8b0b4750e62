#include "ops/cpu/cpu_convolution.h"

#include <algorithm>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/lanes.h"

namespace tokengraft {
namespace {

/// The gradient is the same sum, over the tokens that follow.
at::Tensor weighted_neighbours(const at::Tensor& x, const at::Tensor& taps, std::span<const std::int64_t> lengths,
                               bool forward) {
  const auto count = taps.size(0);
  const auto width = x.size(1);
  std::vector<std::int64_t> in_reach;
  for (const auto length : lengths) {
    for (std::int64_t i = 0; i < length; ++i) in_reach.push_back(std::min(count, forward ? i + 1 : length - i));
  }
  auto result = at::empty(x.sizes(), at::kFloat);
  const float* const from = x.const_data_ptr<float>();
  const float* const weights = taps.const_data_ptr<float>();
  float* const to = result.data_ptr<float>();
  const auto stride = x.stride(0);
  at::parallel_for(0, x.size(0), at::divup(at::internal::GRAIN_SIZE, width), [&](std::int64_t begin, std::int64_t end) {
    kernels::run_widest([&]() TOKENGRAFT_INLINE_LAMBDA {
      for (auto token = begin; token < end; ++token) {
        float* const out = to + token * width;
        std::fill_n(out, width, 0.0F);
        for (std::int64_t step = 0; step < in_reach[token]; ++step) {
          const float* const row = from + (forward ? token - step : token + step) * stride;
          const float* const tap = weights + (count - 1 - step) * width;
#pragma omp simd
          for (std::int64_t i = 0; i < width; ++i) out[i] += row[i] * tap[i];
        }
      }
    });
  });
  return result;
}

}  // namespace

at::Tensor cpu_convolve(const at::Tensor& x, const at::Tensor& taps, std::span<const std::int64_t> lengths) {
  return detail::with_backward(
      weighted_neighbours(x, taps, lengths, /*forward=*/true), {x}, {},
      [taps, kept = std::vector(lengths.begin(), lengths.end())](const at::Tensor& gradient, const auto&) {
        return detail::Tensors{weighted_neighbours(gradient.contiguous(), taps, kept, /*forward=*/false)};
      });
}

}  // namespace tokengraft
