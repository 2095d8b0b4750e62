#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

// The system calls that only Linux has. Each may do nothing, as on a file system that lacks it: its caller then takes a
// portable way, or goes without.
namespace tokengraft::linux_calls {

struct FilePlace {
  int descriptor;
  std::uint64_t offset;
};

/// Returns how many of the `size` bytes it copied.
std::uint64_t copy_in_kernel(FilePlace from, FilePlace to, std::uint64_t size);

/// Has the disk start on these bytes, and does not wait for it.
void start_writeback(FilePlace first, std::uint64_t size);

/// Gives a file its space on the disk. Returns 0, or the code of the error.
int reserve_space(int descriptor, std::uint64_t size);

/// Swaps two names in one step. Returns whether it did.
bool exchange_names(const std::filesystem::path& first, const std::filesystem::path& second);

void prefer_huge_pages(void* start, std::size_t size);

/// Gives these pages' memory back to the system. Their addresses stay usable, and their contents are lost.
void release_pages(void* start, std::size_t size);

}  // namespace tokengraft::linux_calls
