#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/frozen_layers.h"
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

Precision::Precision(at::ScalarType dtype) : dtype_(dtype) {
  if (dtype == at::kChar) fail(ErrorKind::usage, "For products in int8, pass Precision::int8().");
  if (dtype != at::kFloat && dtype != at::kBFloat16 && dtype != at::kDouble) {
    fail(ErrorKind::unsupported, "Models compute in f32, bf16 or int8, not in ",
         dtype == at::kHalf ? "F16" : c10::toString(dtype), ".");
  }
}

std::string_view Precision::name() const {
  if (kind_ != Kind::plain) return is_int8() ? "I8" : "auto";
  return dtype_ == at::kFloat ? "F32" : dtype_ == at::kDouble ? "F64" : "BF16";
}

}  // namespace tokengraft
