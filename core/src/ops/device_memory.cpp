#include "tokengraft/core/detail/device_memory.h"

#include <map>
#include <mutex>

#include <ATen/DeviceAccelerator.h>
#include <unistd.h>

namespace tokengraft::detail {

std::int64_t device_memory(c10::Device device) {
  if (!device.is_cuda()) return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  static std::mutex mutex;
  static std::map<c10::DeviceIndex, std::int64_t> known;  // The driver is slow to say.
  const std::scoped_lock lock(mutex);
  const auto index = device.has_index() ? device.index() : at::accelerator::getDeviceIndex();
  if (!known.contains(index)) known[index] = static_cast<std::int64_t>(at::accelerator::getMemoryInfo(index).second);
  return known[index];
}

}  // namespace tokengraft::detail
