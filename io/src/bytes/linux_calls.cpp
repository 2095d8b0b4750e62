#include "tokengraft/io/linux_calls.h"

#include <cerrno>
#include <cstdio>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace tokengraft::linux_calls {

std::uint64_t copy_in_kernel(FilePlace from, FilePlace to, std::uint64_t size) {
  std::uint64_t copied = 0;
  while (copied < size) {
    auto read_at = static_cast<off_t>(from.offset + copied);
    auto write_at = static_cast<off_t>(to.offset + copied);
    const auto count = ::copy_file_range(from.descriptor, &read_at, to.descriptor, &write_at, size - copied, 0);
    if (count <= 0) break;
    copied += count;
  }
  return copied;
}

void start_writeback(FilePlace first, std::uint64_t size) {
  ::sync_file_range(first.descriptor, static_cast<off_t>(first.offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
}

int reserve_space(int descriptor, std::uint64_t size) {
  return ::fallocate(descriptor, 0, 0, static_cast<off_t>(size)) == 0 ? 0 : errno;
}

bool exchange_names(const std::filesystem::path& first, const std::filesystem::path& second) {
  return ::renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
}

void prefer_huge_pages(void* start, std::size_t size) { ::madvise(start, size, MADV_HUGEPAGE); }

void release_pages(void* start, std::size_t size) { ::madvise(start, size, MADV_DONTNEED); }

}  // namespace tokengraft::linux_calls
