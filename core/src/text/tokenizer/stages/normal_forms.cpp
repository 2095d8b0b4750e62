#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/stages/normalizers.h"

// utf8proc's whole-string functions would lose where each character came from, and reorder marks in quadratic time.
namespace tokengraft::tokenizing {
namespace {

struct Unit {
  std::int32_t code;
  int combining_class;
  TextSpan source;
};

void decompose(std::int32_t code, TextSpan source, bool compatible, std::vector<Unit>& units) {
  if (!has_normal_forms(code)) return units.push_back({code, 0, source});
  std::array<utf8proc_int32_t, 32> parts;  // U+FDFA has the most, 18.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    units.push_back({parts[i], utf8proc_get_property(parts[i])->combining_class, source});
  }
}

void order_marks(std::vector<Unit>& units) {
  const auto is_starter = [](const Unit& unit) { return unit.combining_class == 0; };
  for (auto begin = units.begin(); begin != units.end();) {
    begin = std::find_if_not(begin, units.end(), is_starter);
    const auto end = std::find_if(begin, units.end(), is_starter);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, &Unit::combining_class);
    begin = end;
  }
}

std::optional<std::int32_t> composite(std::int32_t first, std::int32_t second) {
  // No letter between the combining accents and Arabic is ever the second of a pair.
  if (second < 0x300 || (second >= 0x370 && second < 0x600)) return std::nullopt;
  std::array<utf8proc_int32_t, 2> pair = {first, second};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1 || !has_normal_forms(pair[0])) return std::nullopt;
  return pair[0];
}

void compose(std::vector<Unit>& units) {
  std::size_t kept = 0;
  Unit* starter = nullptr;
  for (const auto unit : units) {
    const bool reaches =
        starter && (starter == &units[kept - 1] || units[kept - 1].combining_class < unit.combining_class);
    if (const auto code = reaches ? composite(starter->code, unit.code) : std::nullopt) {
      starter->code = *code;
      starter->source.end = std::max(starter->source.end, unit.source.end);
      continue;
    }
    if (unit.combining_class == 0) starter = &units[kept];
    units[kept++] = unit;
  }
  units.resize(kept);
}

/// Reordered marks would make spans run backwards.
void keep_sources_in_order(std::vector<Unit>& units) {
  for (std::size_t i = 1; i < units.size(); ++i)
    units[i].source.end = std::max(units[i].source.end, units[i - 1].source.end);
  for (auto i = units.size(); i-- > 1;)
    units[i - 1].source.begin = std::min(units[i - 1].source.begin, units[i].source.begin);
}

}  // namespace

Rewriter unicode_normalizer(NormalForm form) {
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const bool composed = form == NormalForm::nfc || form == NormalForm::nfkc;
  return [=](const Piece& in, Rewrite& out) {
    const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
    const auto text = in.text;
    std::vector<Unit> units;
    // Nothing joins an ASCII character from the left, so each other run is normalised with just the one before it.
    for (std::size_t done = 0; done < text.size();) {
      const std::size_t run = std::find_if_not(text.begin() + done, text.end(), is_ascii) - text.begin();
      if (run == text.size()) return out.keep(done, run);
      const auto begin = run > done ? run - 1 : run;
      out.keep(done, begin);
      done = std::find_if(text.begin() + run, text.end(), is_ascii) - text.begin();
      units.clear();
      for_each_character(text.substr(begin, done - begin), [&](std::int32_t code, std::size_t from, std::size_t to) {
        decompose(code, {begin + from, begin + to}, compatible, units);
      });
      order_marks(units);
      if (composed) compose(units);
      if (in.origins) keep_sources_in_order(units);
      for (const auto& unit : units) out.put(to_utf8(unit.code), unit.source.begin, unit.source.end);
    }
  };
}

}  // namespace tokengraft::tokenizing
