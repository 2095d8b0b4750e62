#include "text/template/python_text.h"

#include <algorithm>

#include <utf8proc.h>

#include "tokengraft/core/utf8.h"

#include "text/template/limits.h"

namespace tokengraft::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

bool is_in(std::string_view character, CharacterSet characters) {
  spend(8);
  return characters ? find_text(*characters, character) != kNowhere : is_space(first_character(character).code);
}

/// Python gives these several characters (ß to SS), or one that depends on the neighbours (Σ).
bool has_special_casing(std::int32_t code, bool upper) {
  if (!upper) return code == 0x130 || code == 0x3A3;
  return utf8proc_decompose_char(code, nullptr, 0, UTF8PROC_CASEFOLD, nullptr) > 1;
}

}  // namespace

bool is_space(std::int32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= 0x1F);
  const auto category = utf8proc_category(code);
  return code == 0x85 || category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string_view strip_left(std::string_view text, CharacterSet characters) {
  while (!text.empty()) {
    const auto size = first_character(text).size;
    if (!is_in(text.substr(0, size), characters)) break;
    text.remove_prefix(size);
  }
  return text;
}

std::string_view strip_right(std::string_view text, CharacterSet characters) {
  while (!text.empty()) {
    auto last = text.size() - 1;
    while (last > 0 && !starts_character(text[last])) --last;
    if (!is_in(text.substr(last), characters)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string_view strip(std::string_view text, CharacterSet characters) {
  return strip_right(strip_left(text, characters), characters);
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  if (from + part.size() > text.size()) return kNowhere;
  if (part.empty()) return from;
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  spend((found != nullptr ? found - text.data() + part.size() : text.size()) - from);
  return found != nullptr ? found - text.data() : kNowhere;
}

std::size_t count_characters(std::string_view text) {
  spend(text.size());
  return std::ranges::count_if(text, starts_character);
}

std::vector<std::string_view> characters_of(std::string_view text) {
  const auto count = count_characters(text);
  spend(count * sizeof(std::string_view));
  std::vector<std::string_view> characters;
  characters.reserve(count);
  for (; !text.empty(); text.remove_prefix(characters.back().size())) {
    characters.push_back(text.substr(0, first_character(text).size));
  }
  return characters;
}

std::vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator,
                                    std::int64_t most) {
  if (separator && separator->empty()) fail(ErrorKind::usage, "the separator is empty");
  std::vector<std::string_view> parts;
  for (;; --most) {
    spend(kStepWork);
    if (!separator) text = strip_left(text);
    if (!separator && text.empty()) return parts;
    std::size_t end = 0;
    if (most == 0) {
      end = kNowhere;
    } else if (separator) {
      end = find_text(text, *separator);
    } else {
      while (end < text.size() && !is_in(text.substr(end), {})) end += first_character(text.substr(end)).size;
    }
    parts.push_back(text.substr(0, end));
    if (end == kNowhere) return parts;
    text.remove_prefix(end + separator.value_or("").size());
  }
}

std::string replace(std::string_view text, std::string_view from, std::string_view to, std::int64_t most) {
  if (from.empty()) refuse("replacing the empty text");
  std::string result;
  bool first = true;
  for (const auto part : split(text, from, most)) {
    if (!first) append(result, to);
    append(result, part);
    first = false;
  }
  return result;
}

std::string with_case(std::string_view text, Case wanted) {
  std::string result;
  for (const auto character : characters_of(text)) {
    const auto code = first_character(character).code;
    const bool title = wanted == Case::capitalized && result.empty();
    const bool upper = wanted == Case::upper;
    if (code >= 0x80 && has_special_casing(code, upper || title)) refuse("changing the case of ", in_quotes(character));
    append_character(result, title ? utf8proc_totitle(code) : upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
  }
  return result;
}

}  // namespace tokengraft::jinja
