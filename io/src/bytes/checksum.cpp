#include "tokengraft/io/checksum.h"

#include <algorithm>

#include <caffe2/serialize/crc_alt.h>

namespace tokengraft {

std::uint32_t checksum(const Bytes& content, std::uint32_t earlier) {
  std::vector<std::byte> block(std::min<std::uint64_t>(content.size(), 4 << 20));
  auto crc = earlier;
  for (std::uint64_t done = 0; done < content.size(); done += block.size()) {
    const auto part = std::span(block).first(std::min<std::uint64_t>(block.size(), content.size() - done));
    content.read(done, part);
    crc = crc32_fast(part.data(), part.size(), crc);
  }
  return crc;
}

std::uint32_t checksum(const TensorMap& tensors) {
  std::uint32_t crc = 0;
  for (const auto& [name, tensor] : tensors) crc = checksum(tensor.bytes(), crc32_fast(name.data(), name.size(), crc));
  return crc;
}

}  // namespace tokengraft
