#include "text/template/parser/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "tokengraft/core/utf8.h"

#include "text/template/limits.h"
#include "text/template/python_text.h"

namespace tokengraft::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Jinja reads every line end as LF, and drops a final one.
std::string with_plain_line_ends(std::string_view source) {
  auto text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    return citing_line(line_, [&] {
      while (!rest_.empty()) text_and_tag();
      add(TokenKind::end, "");
      return std::move(tokens_);
    });
  }

 private:
  [[nodiscard]] char peek(std::size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }

  void add(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(std::size_t size) {
    const auto taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }

  void text_and_tag() {
    auto open = rest_.find('{');
    while (open != kNowhere && std::string_view("{%#").find(peek(open + 1)) == kNowhere)
      open = rest_.find('{', open + 1);
    auto text = rest_.substr(0, open);
    const char tag = open == kNowhere ? '\0' : peek(open + 1);
    const char sign = open == kNowhere ? '\0' : peek(open + 2);
    if (sign == '-') {
      text = strip_right(text);
    } else if (sign != '+' && (tag == '%' || tag == '#')) {
      const auto last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || at_line_start_) && strip_left(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(TokenKind::text, text);
    take(open);
    if (open == kNowhere) return;
    const auto opening = take(sign == '-' || sign == '+' ? 3 : 2).substr(0, 2);
    if (tag == '#') return comment();
    add(TokenKind::symbol, opening);
    code(tag == '%' ? "%}" : "}}");
  }

  void comment() {
    const auto end = rest_.find("#}");
    if (end == kNowhere) fail(ErrorKind::damaged, "a comment is never closed");
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    take_closing("#}");
  }

  bool take_closing(std::string_view closing) {
    const bool block = closing != "}}";
    const char sign = peek(0) == '-' || (block && peek(0) == '+') ? peek(0) : '\0';
    if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(closing)) return false;
    take(sign != 0 ? 3 : 2);
    if (sign == '-') skip_space();
    if (sign == 0 && block && peek(0) == '\n') take(1);
    return true;
  }

  void code(std::string_view closing) {
    for (int open_braces = 0;;) {
      skip_space();
      if (rest_.empty()) fail(ErrorKind::damaged, "expected '", closing, "', but the template ends");
      const int line = line_;
      if (open_braces == 0 && take_closing(closing)) {
        return tokens_.push_back({TokenKind::symbol, std::string(closing), line});
      }
      if (is_digit(peek(0))) {
        number();
      } else if (is_word(peek(0))) {
        add(TokenKind::name, take(std::ranges::find_if_not(rest_, is_word) - rest_.begin()));
      } else if (peek(0) == '"' || peek(0) == '\'') {
        string();
      } else {
        open_braces += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
        if (open_braces < 0) fail(ErrorKind::damaged, "expected '", closing, "', but found '}'");
        symbol();
      }
    }
  }

  void symbol() {
    constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    const bool pair = std::ranges::find(kPairs, rest_.substr(0, 2)) != kPairs.end();
    add(TokenKind::symbol, take(pair ? 2 : first_character(rest_).size));
  }

  void number() {
    const auto past_digits = [&](std::size_t at) {
      while (is_digit(peek(at))) ++at;
      return at;
    };
    auto end = past_digits(0);
    const bool is_index = tokens_.back().text == ".";  // As in `rows.0.1`.
    if (!is_index && peek(end) == '.' && is_digit(peek(end + 1))) end = past_digits(end + 1);
    const auto exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) end = past_digits(exponent);
    add(TokenKind::number, take(end));
  }

  void string() {
    std::string text;
    std::size_t at = 1;
    while (peek(at) != peek(0)) {
      if (at + 1 >= rest_.size()) fail(ErrorKind::damaged, "a string is never closed");
      if (rest_[at] == '\\') {
        at += 1 + unescape(rest_.substr(at + 1), text);
      } else {
        text += rest_[at++];
      }
    }
    add(TokenKind::string, text);
    take(at + 1);
  }

  /// Appends the meaning of the escape that `after` follows a backslash with. Returns how much of it that took.
  static std::size_t unescape(std::string_view after, std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = after[0];
    if (letter == '\n') return 1;
    if (const auto known = kLetters.find(letter); known != kNowhere) {
      text += kMeanings[known];
      return 1;
    }
    if (letter == 'N' || (letter & 0x80) != 0) refuse("the escape in ", in_quotes(after.substr(0, 8)));
    const bool octal = letter >= '0' && letter <= '7';
    const std::size_t width = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (width == 0) {
      text += '\\';
      return 0;
    }
    const auto digits = after.substr(octal ? 0 : 1, width);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
    if ((!octal && end != digits.data() + width) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      fail(ErrorKind::damaged, "the escape ", in_quotes(after.substr(0, width + 1)), " is no character");
    }
    append_character(text, static_cast<std::int32_t>(code));
    return end - after.data();
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(with_plain_line_ends(source)).run(); }

}  // namespace tokengraft::jinja
