#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tokengraft {

struct Character {
  std::int32_t code;  ///< Negative for a byte that starts no valid sequence.
  std::size_t size;   ///< In bytes; at least 1.
};

/// The character that `text`, which must not be empty, starts with.
Character first_character(std::string_view text);

void append_character(std::string& text, std::int32_t code);

bool is_utf8(std::string_view text);

/// Throws an error that names `what` and the offset of the first invalid byte.
void require_utf8(std::string_view text, std::string_view what);

/// For names and keywords: only A to Z change.
std::string lower_case(std::string_view text);

/// `text` without a leading UTF-8 byte-order mark.
std::string_view without_bom(std::string_view text);

}  // namespace tokengraft
