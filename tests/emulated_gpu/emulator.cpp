// Stands in for gpu_module.cpp: it runs kernels.cu on the CPU. A block's threads are fibres, which take turns at each
// point where they exchange values.

#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <string>

#include <ucontext.h>

#include "ops/gpu/gpu_module.h"

namespace {

struct Place {
  unsigned x = 0;
  unsigned y = 0;
};
Place threadIdx, blockIdx, blockDim;

struct Fibre {
  ucontext_t context{};
  std::vector<char> stack = std::vector<char>(32 << 10);
  float offered = 0;
  bool done = false;
};
std::vector<Fibre> fibres(1024);
ucontext_t scheduler;
std::function<void()> kernel_call;

unsigned thread_number() { return threadIdx.y * blockDim.x + threadIdx.x; }

void __syncthreads() { swapcontext(&fibres[thread_number()].context, &scheduler); }

float __shfl_xor_sync(unsigned /*lanes*/, float value, int step) {
  fibres[thread_number()].offered = value;
  __syncthreads();
  const float taken = step < 32 ? fibres[thread_number() ^ step].offered : NAN;
  __syncthreads();
  return taken;
}

void run_block() {
  const auto threads = blockDim.x * blockDim.y;
  for (auto& fibre : std::span(fibres).first(threads)) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {.ss_sp = fibre.stack.data(), .ss_size = fibre.stack.size()};
    fibre.context.uc_link = &scheduler;
    fibre.done = false;
    const auto run = [] {
      kernel_call();
      fibres[thread_number()].done = true;
    };
    makecontext(&fibre.context, run, 0);
  }
  while (!fibres.front().done) {
    for (unsigned i = 0; i < threads; ++i) {
      threadIdx = {i % blockDim.x, i / blockDim.x};
      swapcontext(&scheduler, &fibres[i].context);
      TORCH_CHECK(fibres[i].done == fibres.front().done, "A thread missed an exchange.");
    }
  }
}

using std::isnan;
using std::min;
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
float __fdividef(float a, float b) { return a / b; }
float rsqrtf(float x) { return 1 / std::sqrt(x); }
#define __expf expf
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define KERNEL

using Kernel = std::function<void(void**)>;

template <class... Parameters>
Kernel taking_addresses(void (*kernel)(Parameters...)) {
  return [kernel](void** arguments) {
    std::apply(kernel, std::tuple<Parameters...>{*static_cast<Parameters*>(*arguments++)...});
  };
}

#define NAMED(kernel) {#kernel, taking_addresses(kernel)}
#define ALL_KERNELS                                                                                                  \
  const std::map<std::string, Kernel> kernels = {NAMED(rms_norm),    NAMED(rms_norm_gradient), NAMED(rotate_halves), \
                                                 NAMED(swiglu),      NAMED(swiglu_gradient),   NAMED(widen_blocks),  \
                                                 NAMED(softmax_loss)}

namespace in_f32 {
#define BF16 0
#include "ops/gpu/kernels.cu"
ALL_KERNELS;
#undef BF16
}  // namespace in_f32

namespace in_bf16 {
#define BF16 1
#include "ops/gpu/kernels.cu"
ALL_KERNELS;
}  // namespace in_bf16

}  // namespace

namespace tokengraft::gpu {

bool has_kernels(const at::Tensor& /*like*/) { return true; }

void launch_with(const at::Tensor& like, const char* kernel, const Grid& grid, void** arguments) {
  const auto& chosen = (like.scalar_type() == at::kBFloat16 ? in_bf16::kernels : in_f32::kernels).at(kernel);
  TORCH_CHECK(grid.width * grid.height <= 1024 && grid.width * grid.height % 32 == 0, "A block is not whole warps.");
  kernel_call = [&] { chosen(arguments); };
  blockDim = {static_cast<unsigned>(grid.width), static_cast<unsigned>(grid.height)};
  for (blockIdx.x = 0; blockIdx.x < grid.blocks; ++blockIdx.x) run_block();
}

}  // namespace tokengraft::gpu
