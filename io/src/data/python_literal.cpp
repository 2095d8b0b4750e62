#include "data/python_literal.h"

#include <algorithm>
#include <charconv>

#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

/// Takes what follows a backslash from `text`. One that JSON has too, or that Python does not print, stays as it is.
void take_escape(std::string_view& text, std::string& json) {
  const char kind = text.front();
  const std::size_t digits = kind == 'x' ? 2 : kind == 'U' ? 8 : 0;
  text.remove_prefix(1);
  std::uint32_t code = 0;
  const bool has_code = digits > 0 && digits <= text.size() &&
                        std::from_chars(text.data(), text.data() + digits, code, 16).ptr == text.data() + digits;
  if (has_code && kind == 'x') {
    json += "\\u00";
  } else if (has_code && code >= 0x10000 && code <= 0x10FFFF) {
    append_character(json, static_cast<std::int32_t>(code));
    text.remove_prefix(digits);
  } else {
    if (kind != '\'') json += '\\';
    json += kind;
  }
}

void take_quoted(std::string_view& text, std::string& json) {
  const char quote = text.front();
  text.remove_prefix(1);
  json += '"';
  while (!text.empty()) {
    const char c = text.front();
    text.remove_prefix(1);
    if (c == quote) return json.push_back('"');
    if (c == '\\' && !text.empty()) {
      take_escape(text, json);
    } else {
      if (c == '"') json += '\\';
      json += c;
    }
  }
}

}  // namespace

std::string python_as_json(std::string_view text) {
  std::string json;
  bool after_value = false;
  while (!text.empty()) {
    const char c = text.front();
    const bool is_space = c == ' ' || c == '\n' || c == '\t';
    const bool closes = c == ']' || c == '}';
    if (after_value && !is_space && !closes && c != ',' && c != ':') json += ',';  // NumPy prints no commas.
    if (!is_space) after_value = c != '[' && c != '{' && c != ',' && c != ':';
    if (c == '\'' || c == '"') {
      take_quoted(text, json);
      continue;
    }
    const auto word = text.substr(0, std::max<std::size_t>(text.find_first_of(" \n\t[]{},:'\""), 1));
    json += word == "None" ? "null" : word == "True" ? "true" : word == "False" ? "false" : word;
    text.remove_prefix(word.size());
  }
  return json;
}

}  // namespace tokengraft
