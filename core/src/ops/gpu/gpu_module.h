#pragma once

#include <array>
#include <cstdint>

#include <ATen/core/Tensor.h>

// kernels.cu, compiled by the NVRTC that LibTorch brings and launched through the driver, so that building needs
// nothing of CUDA.

namespace tokengraft::gpu {

/// Whether the kernels run on the device and dtype of `like`. The first call for each compiles them, and warns if it
/// cannot.
bool has_kernels(const at::Tensor& like);

struct Grid {
  std::int64_t blocks;
  std::int64_t width;  ///< Of a block, in threads.
  std::int64_t height;
};

/// On the current stream of `like`'s device. `arguments` point to values of exactly the kernel's types.
void launch_with(const at::Tensor& like, const char* kernel, const Grid& grid, void** arguments);

template <class... Arguments>
void launch(const at::Tensor& like, const char* kernel, const Grid& grid, Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> addresses = {static_cast<void*>(&arguments)...};
  launch_with(like, kernel, grid, addresses.data());
}

}  // namespace tokengraft::gpu
