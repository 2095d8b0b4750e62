#include "tokengraft/core/faster_dtype.h"

#include <ATen/detail/CUDAHooksInterface.h>

#include "ops/cpu/cpu_kernels.h"
#include "ops/cpu/lanes.h"

namespace tokengraft {

c10::ScalarType faster_dtype(c10::Device device) {
  // Of what LibTorch tells without CUDA's headers, this stands for compute capability 8, where bf16 products begin.
  if (device.is_cuda() && at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8()) return c10::kBFloat16;
  const bool uses_avx512 = kernels::instruction_set() == kernels::InstructionSet::avx512;
  return device.is_cpu() && uses_avx512 && kernels::has_bf16_products() ? c10::kBFloat16 : c10::kFloat;
}

}  // namespace tokengraft
