#pragma once

#include <string>
#include <vector>

namespace tokengraft::cli {

struct ConfigSetting {
  std::string key;  ///< In lower case, with dashes between its words and none before them.
  std::vector<std::string> values;
};

/// What a TOML file sets for that command: first in the command's own table, and then above all tables.
std::vector<ConfigSetting> read_config(const std::string& path, const std::string& command);

}  // namespace tokengraft::cli
