#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace tokengraft {

/// Refuses `files`, which are paths from `folder`, if `datasets` would take them for more than one split.
void require_one_split(const std::filesystem::path& folder, const std::set<std::string>& files);

}  // namespace tokengraft
