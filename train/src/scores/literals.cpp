#include "scores/literals.h"

#include <algorithm>
#include <map>

#include "tokengraft/io/without_space.h"

namespace tokengraft {
namespace {

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Each takes something off the front of `text`, and gives it as JSON.

std::optional<std::string> take_verbatim(std::string_view& text, std::string_view quote) {
  const auto end = text.find(quote, quote.size());
  if (end == std::string_view::npos) return std::nullopt;
  const auto content = text.substr(quote.size(), end - quote.size());
  text.remove_prefix(end + quote.size());
  return json_string(content);
}

std::optional<std::string> take_string(std::string_view& text) {
  std::string json = "\"";
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (text[i] == text.front()) {
      text.remove_prefix(i + 1);
      return json + '"';
    }
    if (text[i] == '\\') {
      const auto escape = text.substr(i++, 2);
      json += escape == "\\'" ? "'" : escape;
    } else if (text[i] == '"' || static_cast<unsigned char>(text[i]) < ' ') {
      const auto escaped = json_string(text.substr(i, 1));
      json += escaped.substr(1, escaped.size() - 2);
    } else {
      json += text[i];
    }
  }
  return std::nullopt;
}

/// A number, a constant or a bare key.
std::string take_word(std::string_view& text) {
  static const std::map<std::string_view, const char*> kPython = {
      {"True", "true"}, {"False", "false"}, {"None", "null"}};
  const auto end = std::min(text.find_first_of("{}[](),:=\"'", 1), text.size());
  const auto word = without_space(text.substr(0, end));
  text.remove_prefix(end);
  if (text.starts_with(':') || text.starts_with('=')) return json_string(word);
  return kPython.contains(word) ? kPython.at(word) : std::string(word);
}

}  // namespace

std::optional<Json> LiteralSyntax::take(std::string_view& text) const {
  constexpr std::string_view kMarks = "{[(}]),:= \t\r\n";
  constexpr std::string_view kAsJson = "{[{}]},::    ";
  constexpr std::size_t kBrackets = 3;
  if (text.empty() || kMarks.find(text.front()) >= kBrackets) return std::nullopt;
  auto rest = text;
  std::string json;
  for (int depth = 0; depth > 0 || json.empty();) {
    if (rest.empty() || depth > kMaxJsonDepth) return std::nullopt;
    if (const auto mark = kMarks.find(rest.front()); mark != std::string_view::npos) {
      depth += mark < kBrackets ? 1 : mark < 2 * kBrackets ? -1 : 0;
      json += kAsJson[mark];
      rest.remove_prefix(1);
      continue;
    }
    const auto piece = !quote.empty() && rest.starts_with(quote)     ? take_verbatim(rest, quote)
                       : rest.front() == '"' || rest.front() == '\'' ? take_string(rest)
                                                                     : take_word(rest);
    if (!piece) return std::nullopt;
    json += *piece;
  }
  auto value = Json::parse(is_json ? text.substr(0, text.size() - rest.size()) : json, nullptr, false);
  if (value.is_discarded()) return std::nullopt;
  text = rest;
  return std::optional<Json>(std::in_place, std::move(value));
}

}  // namespace tokengraft
