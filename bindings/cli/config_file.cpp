#include "config_file.h"

#include <algorithm>
#include <set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "command.h"
#include "toml_reader.h"

namespace tokengraft::cli {
namespace {

std::string dashed(const std::string& name) {
  auto key = lower_case(name);
  std::ranges::replace(key, '_', '-');
  return key.erase(0, key.find_first_not_of('-'));
}

}  // namespace

std::vector<ConfigSetting> read_config(const std::string& path, const std::string& command) {
  std::vector<ConfigSetting> own;
  std::vector<ConfigSetting> general;
  std::set<std::pair<std::string, std::string>> seen;
  for (auto& [names, values] : read_toml(read_text(path), in_quotes(path))) {
    const auto key = dashed(names.back());
    names.pop_back();
    std::string table;
    for (const auto& word : names) table += (table.empty() ? "" : " ") + dashed(word);
    if (!table.empty() && std::ranges::count(registered_commands(), table, &CommandEntry::name) == 0)
      fail(ErrorKind::usage, in_quotes(path), " has the table ", in_quotes(table), ", which is no command.");
    if (!seen.emplace(table, key).second) fail(ErrorKind::usage, in_quotes(path), " sets ", in_quotes(key), " twice.");
    if (table.empty() || table == command) (table.empty() ? general : own).push_back({key, std::move(values)});
  }
  own.insert(own.end(), general.begin(), general.end());
  return own;
}

}  // namespace tokengraft::cli
