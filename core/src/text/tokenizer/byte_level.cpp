#include "tokengraft/core/byte_level.h"

#include <array>
#include <charconv>
#include <cstdint>

namespace tokengraft {
namespace {

/// Visible Latin-1 characters stand for themselves; the other bytes, in order, take the codes from U+0100.
constexpr auto kCodeOfByte = [] {
  std::array<std::uint16_t, 256> codes{};
  std::uint16_t spare = 0x100;
  for (std::uint16_t byte = 0; byte < 0x100; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : spare++;
  }
  return codes;
}();

/// For every code that two bytes of UTF-8 can hold; -1 outside the alphabet.
constexpr auto kByteOfCode = [] {
  std::array<std::int16_t, 0x800> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 0x100; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) {
    const unsigned code = kCodeOfByte[byte];
    if (code >= 0x80) spelling += static_cast<char>(0xC0 | code >> 6);
    spelling += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return spelling;
}

std::optional<std::string> from_byte_level(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    unsigned code = static_cast<unsigned char>(spelling[at]);
    if (code >= 0x80) {
      if (code < 0xC2 || code > 0xDF || ++at == spelling.size() || (spelling[at] & 0xC0) != 0x80) return std::nullopt;
      code = (code & 0x1F) << 6 | (spelling[at] & 0x3F);
    }
    if (kByteOfCode[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[code]);
  }
  return bytes;
}

std::string fallback_token(char byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  const auto value = static_cast<unsigned char>(byte);
  return {'<', '0', 'x', kDigits[value / 16], kDigits[value % 16], '>'};
}

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token.back() != '>') return std::nullopt;
  unsigned char byte = 0;
  return std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5] ? std::optional<char>(byte) : std::nullopt;
}

}  // namespace tokengraft
