#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tokengraft::jinja {

enum class TokenKind : std::uint8_t { text, name, string, number, symbol, end };

/// The delimiters "{{", "}}", "{%" and "%}" are symbols. A string's escapes are already resolved.
struct Token {
  TokenKind kind;
  std::string text;
  int line;
};

/// With Jinja's `trim_blocks` and `lstrip_blocks`. The last token is an `end`.
std::vector<Token> lex(std::string_view source);

}  // namespace tokengraft::jinja
