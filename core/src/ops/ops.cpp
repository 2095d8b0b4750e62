#include "tokengraft/core/ops.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {

Ops parse_ops(std::string_view name) {
  if (lower_case(name) == "tuned") return Ops::tuned;
  if (lower_case(name) == "reference") return Ops::reference;
  fail(ErrorKind::usage, "`ops` takes tuned or reference, not ", in_quotes(name), ".");
}

at::Tensor detail::upload(at::IntArrayRef list, at::Device device) {
  // This waits for no kernel. CUDA has read memory that is not pinned by the time that the call returns.
  return at::from_blob(const_cast<std::int64_t*>(list.data()), {std::ssize(list)}, at::kLong)
      .to(device, at::kLong, /*non_blocking=*/device.is_cuda(), /*copy=*/true);
}

}  // namespace tokengraft
