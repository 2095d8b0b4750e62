#include "config_file.h"

#include <algorithm>
#include <map>

// CLI11's own reader cuts some valid texts and arrays wrongly, with no error.
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "command.h"

namespace tokengraft::cli {
namespace {

std::string dashed(std::string_view name) {
  auto key = lower_case(name);
  std::ranges::replace(key, '_', '-');
  return key.erase(0, key.find_first_not_of('-'));
}

/// Arrays within arrays are flattened.
void append_values(const toml::node& node, const std::string& path, std::vector<std::string>& values) {
  if (const auto* array = node.as_array()) {
    for (const auto& item : *array) append_values(item, path, values);
  } else if (const auto* text = node.as_string()) {
    values.push_back(text->get());
  } else if (const auto* whole = node.as_integer()) {
    values.push_back(std::to_string(whole->get()));
  } else if (const auto* real = node.as_floating_point()) {
    values.push_back(Json(real->get()).dump());
  } else if (const auto* truth = node.as_boolean()) {
    values.emplace_back(truth->get() ? "true" : "false");
  } else {
    fail(ErrorKind::usage, in_quotes(path), " line ", node.source().begin.line,
         " has a value that is no text, number, true or false. Put a text in quotes.");
  }
}

/// Collects the settings of `table`, which has that name, and of the tables in it, by their tables' names.
void collect_settings(const toml::table& table, const std::string& name, const std::string& path,
                      std::map<std::string, std::vector<ConfigSetting>>& found) {
  for (const auto& [written, node] : table) {
    const auto key = dashed(written.str());
    if (const auto* inner = node.as_table()) {
      collect_settings(*inner, name.empty() ? key : concat(name, ' ', key), path, found);
      continue;
    }
    if (!name.empty() && std::ranges::count(registered_commands(), name, &CommandEntry::name) == 0)
      fail(ErrorKind::usage, in_quotes(path), " has the table ", in_quotes(name), ", which is no command.");
    auto& settings = found[name];
    if (std::ranges::count(settings, key, &ConfigSetting::key) > 0)
      fail(ErrorKind::usage, in_quotes(path), " sets ", in_quotes(key), " twice.");
    append_values(node, path, settings.emplace_back(ConfigSetting{key}).values);
  }
}

}  // namespace

std::vector<ConfigSetting> read_config(const std::string& path, const std::string& command) {
  std::map<std::string, std::vector<ConfigSetting>> found;
  try {
    collect_settings(toml::parse(read_text(path)), "", path, found);
  } catch (const toml::parse_error& error) {
    fail(ErrorKind::usage, in_quotes(path), " line ", error.source().begin.line, " is not TOML. ",
         printable(std::string(error.description())),
         ". A line has the form name = value, and a text goes in quotes: single ones if it has a backslash.");
  }
  auto settings = found[command];
  settings.insert(settings.end(), found[""].begin(), found[""].end());
  return settings;
}

}  // namespace tokengraft::cli
