#include "tokengraft/core/faster_dtype.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include "ops/cpu/cpu_kernels.h"
#include "ops/cpu/int8_product.h"
#include "ops/cpu/lanes.h"

namespace tokengraft {

c10::ScalarType faster_dtype(c10::Device device) {
  // Of what LibTorch tells without CUDA's headers, this stands for compute capability 8, where bf16 products begin.
  if (device.is_cuda() && at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8()) return c10::kBFloat16;
  const bool uses_avx512 = kernels::instruction_set() == kernels::InstructionSet::avx512;
  return device.is_cpu() && uses_avx512 && kernels::has_bf16_products() ? c10::kBFloat16 : c10::kFloat;
}

Precision fastest_precision(c10::Device device) {
  const auto wide = faster_dtype(device);
  const bool has_amx = wide == c10::kBFloat16 && kernels::has_matrix_tiles();
  return device.is_cpu() && !has_amx && !int8_instructions().empty() ? Precision::int8() : wide;
}

std::string_view int8_instructions() {
  if (kernels::instruction_set() == kernels::InstructionSet::generic) return "";
  return kernels::has_vnni() ? "AVX512-VNNI" : "AVX2";
}

}  // namespace tokengraft
