#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tokengraft/io/bytes.h"

namespace tokengraft {

struct StoredMatrix {
  LazyTensor values;  ///< [rows, width], of floating-point numbers.
  std::vector<std::string>
      tokens;  ///< One for each row, where `embeddings export` wrote them. Empty for a row of no token.
  std::vector<std::filesystem::path> sources;
};

/// Opens a .npy file, or a .safetensors file with one tensor or one called "embeddings".
StoredMatrix open_matrix(const std::filesystem::path& path);

/// The bytes of a .npy file, in format 1.0. NumPy has no bf16, so all but f64, i8 and u8 become f32.
Bytes npy_bytes(const LazyTensor& matrix);

}  // namespace tokengraft
