#pragma once

namespace tokengraft::cli {

/// While one lives, the memory of large CPU tensors is kept when they are freed, and given to later ones, in the whole
/// process. A training step then takes no fresh pages from the system.
/// Tensors may outlive it. It replaces LibTorch's allocator, which only a program may do, and never a library.
class MemoryReuse {
 public:
  MemoryReuse();
  MemoryReuse(const MemoryReuse&) : MemoryReuse() {}
  MemoryReuse& operator=(const MemoryReuse&) = default;

  /// The last one returns the kept memory to the system.
  ~MemoryReuse();
};

}  // namespace tokengraft::cli
