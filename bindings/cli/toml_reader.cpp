#include "toml_reader.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft::cli {
namespace {

constexpr auto kAbsent = std::string_view::npos;

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

class TomlReader {
 public:
  TomlReader(std::string_view text, const std::string& name) : whole_(text), rest_(text), name_(name) {}

  std::vector<TomlEntry> entries() {
    std::vector<TomlEntry> all;
    std::vector<std::string> table;
    for (skip_lines(); !rest_.empty(); skip_lines()) {
      if (take("[")) {
        table = path_after({});
        if (!take("]")) refuse("has a [ without its partner.");
      } else {
        auto path = path_after(table);
        if (!take("=")) refuse("does not have the form: name = value.");
        auto given = values(path.back());
        all.push_back({std::move(path), std::move(given)});
      }
      skip(" \t");
      if (!rest_.empty() && rest_.find_first_of("#\n") != 0) refuse("goes on after its end. Put a text in quotes.");
    }
    return all;
  }

 private:
  [[noreturn]] void refuse(const std::string& what) const {
    fail(ErrorKind::usage, name_, " line ", 1 + std::count(whole_.data(), rest_.data(), '\n'), ' ', what);
  }

  std::string_view take_first(std::size_t size) {
    const auto first = rest_.substr(0, size);
    rest_.remove_prefix(first.size());
    return first;
  }

  bool take(std::string_view mark) { return rest_.starts_with(mark) && !take_first(mark.size()).empty(); }
  void skip(std::string_view characters) { take_first(rest_.find_first_not_of(characters)); }
  [[nodiscard]] bool is_at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  /// White space and comments.
  void skip_lines() {
    for (skip(" \t\n"); rest_.starts_with('#'); skip(" \t\n")) take_first(rest_.find('\n'));
  }

  std::vector<std::string> path_after(std::vector<std::string> path) {
    for (bool goes_on = true; goes_on; goes_on = take(".")) {
      skip(" \t");
      path.push_back(is_at_quote() ? quoted() : std::string(take_first(rest_.find_first_of(" \t\n.=[]#"))));
      if (path.back().empty()) refuse("lacks a name.");
      skip(" \t");
    }
    return path;
  }

  std::vector<std::string> values(const std::string& key) {
    skip(" \t");
    if (!take("[")) return {value(key)};
    std::vector<std::string> all;
    for (std::int64_t depth = 1; depth > 0;) {
      skip_lines();
      if (take("[")) {
        ++depth;
        continue;
      }
      if (take("]")) {
        if (--depth == 0) break;
      } else if (!rest_.empty()) {
        all.push_back(value(key));
      }
      skip_lines();
      if (!take(",") && !rest_.starts_with(']')) refuse("lacks a comma, or follows a [ without its partner.");
    }
    return all;
  }

  std::string value(const std::string& key) {
    if (is_at_quote()) return quoted();
    if (rest_.starts_with('{')) refuse("has a table in braces. Put its keys below [its name], or a text in quotes.");
    std::string word(take_first(rest_.find_first_of(" \t\n,]#")));
    if (word.empty()) refuse(concat("gives ", in_quotes(key), " no value."));
    if (word.find_first_not_of("0123456789_.eE+-") == kAbsent) {
      std::erase(word, '_');
      if (word.starts_with('+')) word.erase(0, 1);
    }
    return word;
  }

  std::string quoted() {
    const auto start = rest_;
    const char mark = rest_.front();
    const bool has_lines = rest_.starts_with(std::string(3, mark));
    const auto quote = take_first(has_lines ? 3 : 1);
    if (has_lines) take("\n");
    std::string text;
    // Of four or five quotes in a row, the last three close the text.
    while (!rest_.starts_with(quote) || (has_lines && rest_.substr(1).starts_with(quote))) {
      if (rest_.empty() || (!has_lines && rest_.front() == '\n')) {
        rest_ = start;
        refuse("has a quote that is never closed.");
      }
      if (mark != '"' || !take("\\")) {
        text += take_first(1);
      } else if (has_lines && rest_.find_first_not_of(" \t") == rest_.find('\n')) {
        skip(" \t\n");
      } else {
        append_character(text, escaped());
      }
    }
    take(quote);
    return text;
  }

  /// The character for what follows a backslash.
  std::int32_t escaped() {
    const auto letter = take_first(1);
    if (const auto at = std::string_view("btnfre\"\\").find(letter); !letter.empty() && at != kAbsent)
      return "\b\t\n\f\r\33\"\\"[at];
    const std::ptrdiff_t size = letter == "u" ? 4 : letter == "U" ? 8 : 0;
    const auto digits = take_first(size);
    std::uint32_t code = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr - digits.data();
    if (size == 0 || read != size || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
      refuse("has an escape that TOML lacks. A text with a backslash goes between single quotes.");
    return static_cast<std::int32_t>(code);
  }

  std::string_view whole_;
  std::string_view rest_;
  const std::string& name_;
};

}  // namespace

std::vector<TomlEntry> read_toml(std::string_view text, const std::string& name) {
  require_utf8(text, name);
  const auto plain = with_plain_line_ends(without_bom(text));
  return TomlReader(plain, name).entries();
}

}  // namespace tokengraft::cli
