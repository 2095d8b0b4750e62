#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace tokengraft {

// A folder that an output replaces loses its model, and nothing else.

/// Throws if `folder` is a file, or holds no model but a file of one of these names.
void require_room(const std::filesystem::path& folder, const std::vector<std::string>& names);

/// Hard-links into `staged` all of `target` that is to stay: everything but the model's files, and the entries named in
/// `own`. `target` does not change, so the exchange of the two that follows is the only step that counts.
void carry_over(const std::filesystem::path& target, const std::filesystem::path& staged,
                const std::set<std::string>& own);

}  // namespace tokengraft
