#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tokengraft {

/// GPT-2's spelling of any bytes, one visible character for each: " é" gives "ĠÃ©".
std::string to_byte_level(std::string_view bytes);

/// The bytes, which need not be UTF-8, that `spelling` stands for. Nothing if it has a character outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view spelling);

/// The token for a byte in a tokenizer with byte fallback: "<0x0A>".
std::string fallback_token(char byte);

/// The byte of such a token, whose digits may be in any letter case.
std::optional<char> fallback_byte(std::string_view token);

}  // namespace tokengraft
