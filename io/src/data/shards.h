#pragma once

#include <filesystem>
#include <vector>

namespace tokengraft {

/// The data files of a folder, in the order of their names; for any other path, itself.
std::vector<std::filesystem::path> shards_of(const std::filesystem::path& path);

}  // namespace tokengraft
