#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace tokengraft {

/// The `text` of each line of a JSON Lines file, which is read whole. Blank lines are skipped; errors name the line.
std::vector<std::string> read_text_lines(const std::filesystem::path& path);

/// As read_text_lines, for each line's `input_ids`.
std::vector<std::vector<std::int64_t>> read_id_lines(const std::filesystem::path& path);

}  // namespace tokengraft
