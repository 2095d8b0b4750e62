#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

struct ZipRecord {
  std::string name;
  Bytes content;
};

/// An uncompressed zip64 archive, each record aligned to 64 bytes so that PyTorch can map it. Reads the records for
/// their checksums. (LibTorch's own writer needs each record whole in memory.)
Bytes zip_bytes(const std::vector<ZipRecord>& records);

/// The low `width` bytes of `value`, least significant first.
void append_little_endian(std::string& out, std::uint64_t value, int width);

}  // namespace tokengraft
