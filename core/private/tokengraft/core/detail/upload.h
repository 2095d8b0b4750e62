#pragma once

#include <ATen/core/Tensor.h>

namespace tokengraft::detail {

/// I64 on `device`, with no tensor made on the host on its way.
at::Tensor upload(at::IntArrayRef list, at::Device device);

}  // namespace tokengraft::detail
