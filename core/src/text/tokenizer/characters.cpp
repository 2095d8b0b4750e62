#include "text/tokenizer/characters.h"

#include <algorithm>
#include <span>

#include <utf8proc.h>

namespace tokengraft::tokenizing {
namespace {

struct Range {
  std::int32_t first;
  std::int32_t last;
};

// `tokenizers` classifies characters by Unicode 8 and normalises them by Unicode 9. Each table covers the members that
// a class has gained since, and none that it had. The interop tests compare every code point.
constexpr Range kNewInvisible[] = {{0x890, 0x8E2}, {0x110CD, 0x1343F}};
constexpr Range kNewPunctuation[] = {{0x61D, 0x61D},     {0x9FD, 0xA76},     {0xC77, 0xC84},     {0x1B4E, 0x1B4F},
                                     {0x1B7D, 0x1B7F},   {0x2E43, 0x2E5D},   {0x10D6E, 0x10F89}, {0x113D4, 0x1145D},
                                     {0x11660, 0x116B9}, {0x1183B, 0x11FFF}, {0x12FF1, 0x12FF2}, {0x16D6D, 0x16FE2},
                                     {0x1E5FF, 0x1E95F}};
constexpr Range kNewMarks[] = {
    {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xAFA, 0xAFF},     {0xB55, 0xB55},
    {0xC04, 0xC3C},     {0xCF3, 0xD00},     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},
    {0xECE, 0xECE},     {0x1715, 0x1715},   {0x180F, 0x180F},   {0x1ABF, 0x1AEB},   {0x1CF7, 0x1CF7},
    {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},   {0x10D24, 0x10F85}, {0x11070, 0x11074},
    {0x110C2, 0x110C2}, {0x11145, 0x11146}, {0x111C9, 0x111C9}, {0x111CE, 0x111CF}, {0x11241, 0x11241},
    {0x1133B, 0x1133B}, {0x113B8, 0x113E2}, {0x1145E, 0x1145E}, {0x1182C, 0x11B67}, {0x11D31, 0x1612F},
    {0x16F4F, 0x16F4F}, {0x16F7F, 0x16F87}, {0x16FE4, 0x16FF1}, {0x1CF00, 0x1CF46}, {0x1E08F, 0x1E6F5}};
/// Beyond kNewMarks.
constexpr Range kNewNonspacingMarks[] = {{0x8D4, 0x8E1},     {0x1885, 0x1886},   {0x1DFB, 0x1DFB},   {0xA8C5, 0xA8C5},
                                         {0xA9BD, 0xA9BD},   {0x1123E, 0x1123E}, {0x113BB, 0x1145E}, {0x1182F, 0x1612F},
                                         {0x1E000, 0x1E6F5}, {0x1E944, 0x1E94A}};
constexpr Range kNewNormalForms[] = {{0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
                                     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1AEB},
                                     {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},
                                     {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85}, {0x11070, 0x11070},
                                     {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x11A99},
                                     {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E6F5},
                                     {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

bool within(std::span<const Range> ranges, std::int32_t code) {
  if (code < ranges.front().first) return false;
  const auto found = std::ranges::lower_bound(ranges, code, {}, &Range::last);
  return found != ranges.end() && found->first <= code;
}

bool in_categories(std::int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const auto category = utf8proc_category(code);
  return category >= first && category <= last;
}

}  // namespace

std::string to_utf8(std::int32_t code) {
  std::string text;
  append_character(text, code);
  return text;
}

bool is_space(std::int32_t code) {
  if (code < 0x1680) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85 || code == 0xA0;
  return in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_number(std::int32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(std::int32_t code) {
  if (code < 0x80) return code > ' ' && code < 0x7F && !is_number(code) && ((code | 0x20) < 'a' || (code | 0x20) > 'z');
  if (code == 0x166D || code == 0x111C9) return true;
  return in_categories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) && !within(kNewPunctuation, code);
}

bool is_invisible(std::int32_t code) {
  if (code < 0x80) return code < ' ' || code == 0x7F;
  return in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO) && !within(kNewInvisible, code);
}

bool is_mark(std::int32_t code) {
  if (code == 0x1CF2 || code == 0x1CF3) return true;
  return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !within(kNewMarks, code);
}

bool is_nonspacing_mark(std::int32_t code) {
  if (code == 0x1734 || code == 0x1171E) return true;
  return utf8proc_category(code) == UTF8PROC_CATEGORY_MN && !within(kNewMarks, code) &&
         !within(kNewNonspacingMarks, code);
}

bool has_normal_forms(std::int32_t code) { return !within(kNewNormalForms, code); }

std::size_t skip_spaces(std::string_view text, std::size_t from) {
  while (from < text.size() && is_space(character_at(text, from).code)) from += character_at(text, from).size;
  return from;
}

std::size_t skip_spaces_back(std::string_view text, std::size_t from) {
  while (from > 0 && is_space(character_at(text, previous_character(text, from)).code)) {
    from = previous_character(text, from);
  }
  return from;
}

}  // namespace tokengraft::tokenizing
