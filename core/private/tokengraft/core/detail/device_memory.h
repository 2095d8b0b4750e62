#pragma once

#include <cstdint>

#include <c10/core/Device.h>

namespace tokengraft::detail {

/// All the bytes that a GPU has, used or not. For any other device, the host's.
std::int64_t device_memory(c10::Device device);

}  // namespace tokengraft::detail
