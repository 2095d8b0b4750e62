#include "tokengraft/core/utf8.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// What a reader of UTF-8 waits for. Each is the shift that finds its next state among a byte's six-bit fields.
enum State : std::uint8_t {
  failed = 0,
  whole = 6,
  one_more = 12,
  two_more = 18,
  three_more = 24,
  after_e0 = 30,
  after_ed = 36,
  after_f0 = 42,
  after_f4 = 48,
};

constexpr auto kNextStates = [] {
  std::array<std::uint64_t, 256> next{};
  const auto allow = [&](State from, std::size_t first, std::size_t last, State to) {
    for (auto byte = first; byte <= last; ++byte) next[byte] |= std::uint64_t{to} << from;
  };
  allow(whole, 0x00, 0x7F, whole);
  allow(whole, 0xC2, 0xDF, one_more);
  allow(whole, 0xE0, 0xE0, after_e0);
  allow(whole, 0xE1, 0xEC, two_more);
  allow(whole, 0xED, 0xED, after_ed);
  allow(whole, 0xEE, 0xEF, two_more);
  allow(whole, 0xF0, 0xF0, after_f0);
  allow(whole, 0xF1, 0xF3, three_more);
  allow(whole, 0xF4, 0xF4, after_f4);
  allow(one_more, 0x80, 0xBF, whole);
  allow(two_more, 0x80, 0xBF, one_more);
  allow(three_more, 0x80, 0xBF, two_more);
  allow(after_e0, 0xA0, 0xBF, one_more);  // Neither a longer form than is needed,
  allow(after_f0, 0x90, 0xBF, two_more);
  allow(after_ed, 0x80, 0x9F, one_more);  // nor a surrogate,
  allow(after_f4, 0x80, 0x8F, two_more);  // nor a code past U+10FFFF.
  return next;
}();

bool is_ascii(std::string_view text) {
  std::uint64_t bits = 0;
  const auto add = [&](std::size_t at) {
    std::uint64_t eight = 0;
    std::memcpy(&eight, text.data() + at, sizeof eight);
    bits |= eight;
  };
  if (text.size() < sizeof bits) return std::ranges::none_of(text, [](char byte) { return (byte & 0x80) != 0; });
  for (std::size_t at = 0; at + sizeof bits < text.size(); at += sizeof bits) add(at);
  add(text.size() - sizeof bits);
  return (bits & 0x8080808080808080) == 0;
}

}  // namespace

Character first_character(std::string_view text) {
  utf8proc_int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{-1, 1};
}

void append_character(std::string& text, std::int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

bool is_utf8(std::string_view text) {
  constexpr std::size_t kPartBytes = 256;
  std::uint64_t state = whole;
  for (std::size_t at = 0; at < text.size() && state != failed; at += kPartBytes) {
    const auto part = text.substr(at, kPartBytes);
    if (state == whole && is_ascii(part)) continue;
    for (const unsigned char byte : part) state = kNextStates[byte] >> state % 64;
    state %= 64;
  }
  return state == whole;
}

void require_utf8(std::string_view text, std::string_view what) {
  if (is_utf8(text)) return;
  std::size_t at = 0;
  for (auto character = first_character(text); character.code >= 0; character = first_character(text.substr(at)))
    at += character.size;
  fail(ErrorKind::damaged, what, " is not valid UTF-8 at byte ", at, ". Save it as UTF-8.");
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view without_bom(std::string_view text) { return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text; }

}  // namespace tokengraft
