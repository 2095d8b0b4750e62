#include "config_file.h"

#include <algorithm>
#include <set>
#include <sstream>

#include <CLI/CLI.hpp>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/bytes.h"

#include "command.h"

namespace tokengraft::cli {
namespace {

/// The size of the string that `text` starts with, quotes included, or npos if it is never closed.
std::size_t quoted_size(std::string_view text) {
  const bool has_lines = text.starts_with(std::string(3, text.front()));
  const auto quote = text.substr(0, has_lines ? 3 : 1);
  for (auto at = quote.size(); at < text.size() && (has_lines || text[at] != '\n'); ++at) {
    if (text.substr(at).starts_with(quote)) return at + quote.size();
    if (text[at] == '\\' && quote.front() == '"') ++at;
  }
  return std::string_view::npos;
}

/// CLI11 would take a comment inside a list for an item, and a string or a list that is never closed for a value.
std::string without_comments(std::string_view whole, const std::string& path) {
  std::string kept;
  std::int64_t open_lists = 0;
  for (auto text = whole; !text.empty();) {
    const char first = text.front();
    const auto size = first == '#'                    ? std::min(text.size(), text.find_first_of("\r\n"))
                      : first == '"' || first == '\'' ? quoted_size(text)
                                                      : 1;
    if (size == std::string_view::npos) {
      fail(ErrorKind::usage, in_quotes(path), " line ", 1 + std::count(whole.begin(), text.begin(), '\n'),
           " has a quote that is never closed.");
    }
    if (first == '[' || first == ']') open_lists += first == '[' ? 1 : -1;
    if (first != '#') kept += first == '\r' ? "\n" : text.substr(0, size);
    text.remove_prefix(size);
  }
  if (open_lists != 0) fail(ErrorKind::usage, in_quotes(path), " has a [ or a ] without its partner.");
  return kept;
}

std::string dashed(const std::string& name) {
  auto key = lower_case(name);
  std::ranges::replace(key, '_', '-');
  return key.erase(0, key.find_first_not_of('-'));
}

std::vector<CLI::ConfigItem> config_items(const std::string& path) {
  const auto content = read_text(path);
  require_utf8(content, in_quotes(path));
  std::istringstream text(without_comments(without_bom(content), path));
  try {
    return CLI::ConfigTOML().from_config(text);
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::usage, in_quotes(path), " is no valid TOML: ", error.what(),
         ". A text with a backslash goes between single quotes.");
  }
}

}  // namespace

std::vector<ConfigSetting> read_config(const std::string& path, const std::string& command) {
  std::vector<ConfigSetting> own;
  std::vector<ConfigSetting> general;
  std::set<std::pair<std::string, std::string>> seen;
  for (auto& item : config_items(path)) {
    if (item.name == "++" || item.name == "--") continue;  // CLI11's marks for the start and the end of a table.
    std::string table;
    for (const auto& word : item.parents) table += (table.empty() ? "" : " ") + dashed(word);
    if (!table.empty() && std::ranges::count(registered_commands(), table, &CommandEntry::name) == 0)
      fail(ErrorKind::usage, in_quotes(path), " has the table ", in_quotes(table), ", which is no command.");
    const auto key = dashed(item.name);
    if (item.multiline || !seen.emplace(table, key).second)
      fail(ErrorKind::usage, in_quotes(path), " sets ", in_quotes(key), " twice.");
    if (table.empty() || table == command) (table.empty() ? general : own).push_back({key, std::move(item.inputs)});
  }
  own.insert(own.end(), general.begin(), general.end());
  return own;
}

}  // namespace tokengraft::cli
