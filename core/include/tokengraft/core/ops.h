#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include <ATen/core/Tensor.h>

namespace tokengraft {

/// Every op has a plain version in ATen's operators, which any device runs, and may have tuned ones for the CPU and for
/// CUDA.
enum class Ops : std::uint8_t {
  tuned,      ///< The tuned version where it applies.
  reference,  ///< Always the plain one.
};

/// By those names, in any letter case.
Ops parse_ops(std::string_view name);

/// What a linear layer is given. The result of a cheap op can say how it was made, so that a layer that needs it in the
/// backward pass keeps `source`, which that op keeps anyway, in its place.
struct LinearInput {
  LinearInput(at::Tensor tensor) : values(std::move(tensor)) {}

  at::Tensor values;  ///< [T, in]
  at::Tensor source;
  std::function<at::Tensor(const at::Tensor& source)> remake;  ///< May be empty. It records no gradient.
};

}  // namespace tokengraft
