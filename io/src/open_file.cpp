#include "tokengraft/io/safetensors.h"

#include "open.h"

namespace tokengraft {

Checkpoint open_file(const std::filesystem::path& path, const OpenOptions& /*options*/) {
  auto [tensors, metadata] = open_safetensors(path);
  return {.format = "safetensors", .tensors = std::move(tensors), .metadata = std::move(metadata)};
}

}  // namespace tokengraft
