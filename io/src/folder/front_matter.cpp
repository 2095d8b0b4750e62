#include "folder/front_matter.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/io/without_space.h"

#include "bytes/split_lines.h"

namespace tokengraft {
namespace {

/// Takes from the start of `rest` a scalar in quotes.
std::string take_quoted_scalar(std::string_view& rest) {
  const char quote = rest.front();
  std::string value;
  std::size_t at = 1;
  for (; at < rest.size(); ++at) {
    const bool escapes = quote == '"' ? rest[at] == '\\' : rest.substr(at).starts_with("''");
    if (!escapes && rest[at] == quote) break;
    if (escapes && quote == '"') value += '\\';
    if (escapes && ++at == rest.size()) break;
    value += rest[at] == '\n' ? ' ' : rest[at];
  }
  rest.remove_prefix(std::min(rest.size(), at + 1));
  const auto unescaped = quote == '"' ? Json::parse('"' + value + '"', nullptr, /*allow_exceptions=*/false) : Json();
  return unescaped.is_string() ? unescaped.get<std::string>() : value;
}

/// Takes from the start of `rest` a comment, or a scalar up to a comment or through one of `ends`.
std::string take_plain_scalar(std::string_view& rest, const char* ends) {
  const auto item = rest.substr(0, rest.find_first_of(rest.starts_with('#') ? "\n" : ends));
  const auto size = std::min(item.size(), item.starts_with('#') ? item.size() : item.find(" #"));
  rest.remove_prefix(std::min(rest.size(), size + 1));
  const auto value = without_space(item.substr(0, size));
  return value.starts_with('#') || value == "null" || value == "~" ? "" : std::string(value);
}

/// The scalars of what follows a key. Its lines have lost their indentation.
std::vector<std::string> scalars_of(std::string_view rest) {
  rest = without_space(rest);
  while (rest.starts_with('#')) rest = without_space(rest.substr(std::min(rest.size(), rest.find('\n'))));
  const bool in_brackets = rest.starts_with('[');
  const bool in_dashes = rest.starts_with("- ");
  const bool is_block = rest.starts_with('>') || rest.starts_with('|');
  if (in_brackets || is_block) rest.remove_prefix(in_brackets ? 1 : std::min(rest.size(), rest.find('\n')));
  std::vector<std::string> values;
  while (!(rest = without_space(rest)).empty()) {
    if (in_dashes && rest.starts_with("- ")) rest = without_space(rest.substr(2));
    std::string value;
    if (!is_block && (rest.starts_with('"') || rest.starts_with('\''))) {
      value = take_quoted_scalar(rest);
    } else {
      value = take_plain_scalar(rest, in_brackets ? ",]\n" : "\n");
    }
    if (value.empty()) continue;
    if (in_brackets || in_dashes || values.empty()) {
      values.push_back(std::move(value));
    } else {
      values.back() += ' ' + value;
    }
  }
  return values;
}

std::string yaml_scalar(const std::string& text) {
  // YAML 1.1 takes these words for no text.
  constexpr std::array kWords = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  const bool needs_no_quotes = std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
                               std::ranges::all_of(text, is_plain) && std::ranges::count(kWords, lower_case(text)) == 0;
  return needs_no_quotes ? text : dump_json(printable(text));
}

}  // namespace

FrontMatter read_front_matter(std::string_view markdown) {
  const auto lines = split_lines(without_bom(markdown));
  auto line = std::ranges::find_if(lines, [](std::string_view text) { return !without_space(text).empty(); });
  if (line == lines.end() || without_space(*line) != "---") return {};
  std::map<std::string, std::string> blocks;
  std::string* block = nullptr;
  while (++line != lines.end() && !line->starts_with("---")) {
    const auto colon = line->find(':');
    if (colon != std::string_view::npos && line->find_first_of(" \t-#") != 0) {
      const auto name = scalars_of(line->substr(0, colon));
      block = &(blocks[name.empty() ? "" : name.front()] = line->substr(colon + 1));
    } else if (block != nullptr) {
      block->append("\n").append(without_space(*line));
    }
  }
  FrontMatter matter;
  for (const auto& [key, text] : blocks) matter[key] = scalars_of(text);
  return matter;
}

std::string front_matter_line(std::string_view key, const std::vector<std::string>& values) {
  std::string listed;
  for (const auto& value : values) {
    if (!value.empty()) listed += (listed.empty() ? "" : ", ") + yaml_scalar(value);
  }
  return listed.empty() ? "" : concat(key, ": ", values.size() > 1 ? '[' + listed + ']' : listed, '\n');
}

}  // namespace tokengraft
