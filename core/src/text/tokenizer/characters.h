#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tokengraft/core/utf8.h"

// Classes of characters, as `tokenizers` sees them. Every text here must be valid UTF-8.
namespace tokengraft::tokenizing {

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// As first_character, without its checks.
inline Character character_at(std::string_view text, std::size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  std::int32_t code = lead & (0x7F >> size);
  for (std::size_t i = 1; i < size; ++i) code = code << 6 | (text[at + i] & 0x3F);
  return {code, size};
}

/// Where the character that ends at `end`, which must not be 0, begins.
inline std::size_t previous_character(std::string_view text, std::size_t end) {
  while (is_continuation(text[--end])) {
  }
  return end;
}

/// Calls `visit(code, begin, end)` for each character.
template <class Visit>
void for_each_character(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    visit(code, at, at + size);
    at += size;
  }
}

std::string to_utf8(std::int32_t code);

bool is_space(std::int32_t code);
bool is_number(std::int32_t code);
/// Unicode's punctuation, and all of ASCII's symbols.
bool is_punctuation(std::int32_t code);
/// Control, format and private-use characters.
bool is_invisible(std::int32_t code);
bool is_mark(std::int32_t code);
bool is_nonspacing_mark(std::int32_t code);
/// False for a character so new that the normal forms of `tokenizers` leave it alone.
bool has_normal_forms(std::int32_t code);

/// Where the white space that starts at `from` ends.
std::size_t skip_spaces(std::string_view text, std::size_t from);
/// Where the white space that ends at `from` starts.
std::size_t skip_spaces_back(std::string_view text, std::size_t from);

}  // namespace tokengraft::tokenizing
