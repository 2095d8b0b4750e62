#pragma once

#include <new>
#include <string_view>

#include <c10/util/Exception.h>

#include "tokengraft/core/error.h"

namespace tokengraft {

/// Returns `work()`. If memory runs out in it, the error says `advice`.
template <class Work>
auto with_memory_advice(const std::string& advice, const Work& work) {
  const auto refusal = [&] { return Error(ErrorKind::limit, "Out of memory. " + advice); };
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw refusal();
  } catch (const c10::OutOfMemoryError&) {
    throw refusal();
  } catch (const c10::Error& error) {
    // The CPU's allocator has no type of error to itself.
    if (error.msg().find("DefaultCPUAllocator") == std::string::npos) throw;
    throw refusal();
  }
}

}  // namespace tokengraft
