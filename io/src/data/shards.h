#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tokengraft {

struct Shards {
  std::vector<std::filesystem::path> files;
  std::vector<std::string> left_out;  ///< From the folder's top.
};

/// The data files of a folder and its subfolders, in the order of their paths; for any other path, itself. A folder of
/// several splits is refused.
Shards shards_of(const std::filesystem::path& path);

}  // namespace tokengraft
