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

at::Tensor detail::upload(const at::Tensor& values, at::Device device) {
  if (device.is_cpu() || !values.is_cpu()) return values.to(device);
  // From memory that is not pinned, CUDA may wait for the stream. LibTorch reuses a pinned block only once it is read.
  const auto staged =
      device.is_cuda() ? at::empty(values.sizes(), values.options().pinned_memory(true)).copy_(values) : values;
  return staged.to(device, values.scalar_type(), /*non_blocking=*/device.is_cuda() || device.is_meta());
}

at::Tensor detail::upload(at::IntArrayRef list, at::Device device) {
  const auto view = at::from_blob(const_cast<std::int64_t*>(list.data()), {std::ssize(list)}, at::kLong);
  return device.is_cpu() ? view.clone() : upload(view, device);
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
