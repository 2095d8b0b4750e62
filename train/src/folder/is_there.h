#pragma once

#include <filesystem>

namespace tokengraft {

/// False also where that cannot be told: the read or the write that follows reports why.
inline bool is_there(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

}  // namespace tokengraft
