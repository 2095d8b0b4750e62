#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tokengraft/io/bytes.h"
#include "tokengraft/io/output.h"

namespace tokengraft {

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  TensorMap tensors;
  Metadata metadata;
};

/// Reads and validates the header only.
Safetensors open_safetensors(const std::filesystem::path& path);

/// The same for a file's bytes. Errors name `path`.
Safetensors open_safetensors(const Bytes& file, const std::filesystem::path& path);

/// The bytes of the file that holds `content`. Nothing is read until they are.
Bytes safetensors_bytes(const Safetensors& content);

void save_safetensors(const Safetensors& content, const std::filesystem::path& target,
                      const WriteOptions& options = {});

}  // namespace tokengraft
