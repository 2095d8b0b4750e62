#pragma once

#include <string>
#include <string_view>

namespace tokengraft {

/// Respells as JSON a list or a dict that Python or NumPy printed, as pandas and `datasets` write one into a table's
/// cell. What is neither comes out as text that is not JSON.
std::string python_as_json(std::string_view text);

}  // namespace tokengraft
