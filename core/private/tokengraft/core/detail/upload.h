#pragma once

#include <ATen/core/Tensor.h>

namespace tokengraft::detail {

// Neither waits for a GPU's kernels, as a plain `to` does. The source may be changed or freed at once.

/// `values` on `device`: itself, if it is there.
at::Tensor upload(const at::Tensor& values, at::Device device);

/// I64 on `device`, with no tensor made on the host on its way.
at::Tensor upload(at::IntArrayRef list, at::Device device);

}  // namespace tokengraft::detail
