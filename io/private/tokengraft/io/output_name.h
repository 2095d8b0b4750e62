#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

// An output's name must not promise another format than the one that is written. An ending that names no format, as
// that of "model-v1.5", promises nothing.
namespace tokengraft {

/// The format of the single file that `convert` writes under that name; nothing for a folder.
std::optional<std::string> flat_format(const std::filesystem::path& name);

/// Whether the name ends as files of some well-known format do.
bool promises_format(const std::filesystem::path& name);

/// Refuses such a name for a folder, unless the folder is there already.
void require_folder_name(const std::filesystem::path& folder);

/// Refuses such a name for a file, unless it has one of `endings`, such as ".npy".
void require_file_name(const std::filesystem::path& file, std::initializer_list<std::string_view> endings);

}  // namespace tokengraft
