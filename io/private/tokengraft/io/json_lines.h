#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tokengraft/io/documents.h"

namespace tokengraft {

/// The `text` of each record of the data, which is read whole. Errors name the line.
std::vector<std::string> read_text_lines(const DataFiles& data);

/// As read_text_lines, for each record's `input_ids`.
std::vector<std::vector<std::int64_t>> read_id_lines(const DataFiles& data);

}  // namespace tokengraft
