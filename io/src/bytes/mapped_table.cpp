#include "tokengraft/io/mapped_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include "tokengraft/core/error.h"

#include "bytes/system_error.h"

namespace tokengraft {

at::Tensor map_table(const LazyTensor& table) {
  const auto& extents = table.bytes().extents();
  if (extents.size() != 1 || extents.front().file() == nullptr ||
      extents.front().offset % at::elementSize(scalar_type_of(table.dtype())) != 0) {
    fail(ErrorKind::unsupported, "Low-memory mode needs each table stored whole and aligned in a file. ",
         "Write such a copy with 'tokengraft convert MODEL -o OUT --dtype bf16'.");
  }
  auto mapped = table.map();
  const auto lead = extents.front().offset % ::sysconf(_SC_PAGESIZE);
  void* first_page = static_cast<std::byte*>(mapped.data_ptr()) - lead;
  const auto length = lead + mapped.nbytes();
  if (::mprotect(first_page, length, PROT_READ) != 0 || ::madvise(first_page, length, MADV_RANDOM) != 0) {
    fail_system("map", extents.front().file()->path());
  }
  return mapped;
}

}  // namespace tokengraft
