#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tokengraft::cli {

struct TomlEntry {
  std::vector<std::string> path;    ///< The names of its tables, and then its key.
  std::vector<std::string> values;  ///< One, or all that an array holds at any depth. A number has lost its _.
};

/// All of TOML but inline tables and arrays of tables. A value without quotes may be any one word.
/// CLI11's own reader would change some texts, and split others. `name` is for errors.
std::vector<TomlEntry> read_toml(std::string_view text, const std::string& name);

}  // namespace tokengraft::cli
