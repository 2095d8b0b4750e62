#include <algorithm>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"
#include "tokengraft/surgery/add_tokens.h"

namespace tokengraft {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

/// "[PAD]" and "[1]" are tokens; a bracket before a quote or nothing opens an array.
bool opens_json_array(std::string_view text) {
  const auto bracket = text.find_first_not_of(kBlanks);
  if (bracket == std::string_view::npos || text[bracket] != '[') return false;
  const auto next = text.find_first_not_of(kBlanks, bracket + 1);
  return next != std::string_view::npos &&
         (text[next] == '"' || (text[next] == ']' && next == text.find_last_not_of(kBlanks)));
}

}  // namespace

std::vector<std::string> read_token_list(const std::filesystem::path& path) {
  const auto content = read_text(path);
  const auto what = concat(path);
  require_utf8(content, what);
  if (content.find('\0') != std::string::npos)
    fail(ErrorKind::damaged, what, " holds a NUL byte. Save it as UTF-8 text.");
  auto text = without_bom(content);

  if (path.extension() == ".json" || opens_json_array(text)) {
    const auto list = parse_json(text, what);
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string))
      fail(ErrorKind::damaged, what, " must be a JSON array of strings.");
    return list;
  }
  std::vector<std::string> tokens;
  std::int64_t only_spaces = 0;
  while (!text.empty()) {
    const auto line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.find_first_not_of(kBlanks) != std::string_view::npos) {
      tokens.emplace_back(line);
    } else if (!line.empty()) {
      ++only_spaces;
    }
  }
  if (only_spaces > 0)
    warn(concat(what, ": lines of only spaces count as blank (", only_spaces,
                "). To add such a token, use a JSON array."));
  const auto spaced = std::ranges::find_if(
      tokens, [](const std::string& token) { return token.ends_with(' ') || token.ends_with('\t'); });
  if (spaced != tokens.end()) {
    warn(concat(what, ": spaces at a line's end belong to its token, as in ", in_quotes(*spaced),
                ". Delete them if they are not meant."));
  }
  return tokens;
}

}  // namespace tokengraft
