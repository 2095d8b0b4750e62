#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tokengraft::cli {

/// Reads "1,2,3". Spaces and the brackets of a printed list may stand around the ids. A blank text has none.
std::vector<std::int64_t> parse_ids(const std::string& list, const char* what = "a token id");

}  // namespace tokengraft::cli
