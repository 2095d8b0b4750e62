#include "text/tokenizer/stages/normalizers.h"

#include <memory>
#include <set>

#include <utf8proc.h>

#include "tokengraft/core/byte_level.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/pattern.h"

namespace tokengraft::tokenizing {
namespace {

using Steps = std::vector<Rewriter>;
using Replacement = std::optional<std::string>;

/// `replacement(code)` gives nothing for a character that stays.
template <class Replace>
Rewriter by_character(Replace replacement) {
  return [replacement](const Piece& in, Rewrite& out) {
    std::size_t copied = 0;
    for_each_character(in.text, [&](std::int32_t code, std::size_t begin, std::size_t end) {
      const Replacement text = replacement(code);
      if (!text) return;
      out.keep(copied, begin);
      out.put(*text, begin, end);
      copied = end;
    });
    out.keep(copied, in.text.size());
  };
}

Rewriter dropping(bool (*unwanted)(std::int32_t)) {
  return by_character([unwanted](std::int32_t code) { return unwanted(code) ? Replacement("") : std::nullopt; });
}

Replacement lowercase(std::int32_t code) {
  if (code == 0x130) return "i\u0307";
  const auto lower = utf8proc_tolower(code);
  return lower == code ? std::nullopt : Replacement(to_utf8(lower));
}

Replacement bert_cleaned(std::int32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return " ";
  if (code == 0xFFFD || is_invisible(code)) return "";
  return code != ' ' && is_space(code) ? Replacement(" ") : std::nullopt;
}

Replacement spaced_ideograph(std::int32_t code) {
  const auto in = [code](std::int32_t first, std::int32_t last) { return code >= first && code <= last; };
  const bool ideograph = in(0x3400, 0x4DBF) || in(0x4E00, 0x9FFF) || in(0xF900, 0xFAFF) || in(0x20000, 0x2A6DF) ||
                         in(0x2A700, 0x2B81F) || in(0x2B920, 0x2CEAF) || in(0x2F800, 0x2FA1F);
  return ideograph ? Replacement(" " + to_utf8(code) + " ") : std::nullopt;
}

Replacement nmt_cleaned(std::int32_t code) {
  constexpr std::u32string_view kSpaces = U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (kSpaces.find(static_cast<char32_t>(code)) != std::u32string_view::npos) return " ";
  return (code > 0 && code < ' ') || code == 0x7F || code == 0x8F || code == 0x9F ? Replacement("") : std::nullopt;
}

Steps bert(const Component& component) {
  Steps steps;
  const bool lower = component.flag("lowercase", true);
  if (component.flag("clean_text", true)) steps.push_back(by_character(bert_cleaned));
  if (component.flag("handle_chinese_chars", true)) steps.push_back(by_character(spaced_ideograph));
  if (component.flag("strip_accents", lower)) {
    steps.push_back(unicode_normalizer(NormalForm::nfd));
    steps.push_back(dropping(is_nonspacing_mark));
  }
  if (lower) steps.push_back(by_character(lowercase));
  return steps;
}

Steps replace(const Component& component) {
  return {[pattern = Pattern::of(component), content = component.text("content")](const Piece& in, Rewrite& out) {
    std::size_t copied = 0;
    pattern.for_each_match(in.text, [&](std::size_t begin, std::size_t end) {
      out.keep(copied, begin);
      const auto last = std::max<std::size_t>(end, 1);  // `tokenizers` credits the match's last character.
      out.put(content, last - 1, last);
      copied = end;
    });
    out.keep(copied, in.text.size());
  }};
}

Steps prepend(const Component& component) {
  return {[prefix = component.text("prepend")](const Piece& in, Rewrite& out) {
    out.put(prefix, 0, 1);
    out.keep(0, in.text.size());
  }};
}

Steps strip(const Component& component) {
  return {[left = component.flag("strip_left", true), right = component.flag("strip_right", true)](const Piece& in,
                                                                                                   Rewrite& out) {
    const auto begin = left ? skip_spaces(in.text, 0) : 0;
    const auto end = right ? skip_spaces_back(in.text, in.text.size()) : in.text.size();
    if (begin < end) out.keep(begin, end);
  }};
}

template <NormalForm Form>
Steps unicode(const Component& /*component*/) {
  return {unicode_normalizer(Form)};
}

}  // namespace

void spell_bytes(const Piece& in, Rewrite& out) {
  for (std::size_t at = 0; at < in.text.size(); ++at) out.put(to_byte_level(in.text.substr(at, 1)), at, at + 1);
}

Normalizer::Normalizer(const OrderedJson& pipeline) {
  static const Choices<Steps (*)(const Component&)> kKinds = {
      {"BertNormalizer", bert},
      {"ByteLevel", [](const Component&) { return Steps{spell_bytes}; }},
      {"Lowercase", [](const Component&) { return Steps{by_character(lowercase)}; }},
      {"NFC", unicode<NormalForm::nfc>},
      {"NFD", unicode<NormalForm::nfd>},
      {"NFKC", unicode<NormalForm::nfkc>},
      {"NFKD", unicode<NormalForm::nfkd>},
      {"Nmt", [](const Component&) { return Steps{by_character(nmt_cleaned)}; }},
      {"Precompiled", [](const Component& component) { return Steps{precompiled_normalizer(component)}; }},
      {"Prepend", prepend},
      {"Replace", replace},
      {"Strip", strip},
      {"StripAccents", [](const Component&) { return Steps{dropping(is_mark)}; }},
  };
  static const std::set<std::string> kByCharacter = {"BertNormalizer", "Lowercase", "NFD",
                                                     "NFKD",           "Nmt",       "StripAccents"};
  bool is_by_character = true;
  for (const auto& component : Component::steps(pipeline, "normalizer", "normalizers")) {
    for (auto& step : component.choose("type", kKinds)(component)) steps_.push_back(std::move(step));
    is_by_character = is_by_character && kByCharacter.contains(component.text("type"));
  }
  if (is_by_character && !steps_.empty()) forms_.emplace();
}

void Normalizer::normalize(const Piece& piece, const std::function<void(const Piece&)>& use) const {
  const auto form_of = [this](std::string_view character) {
    std::string form;
    run_steps({character}, [&](const Piece& normal) { form = normal.text; });
    return form;
  };
  if (!forms_ || piece.origins || !forms_->rewrite(piece, form_of, use)) run_steps(piece, use);
}

void Normalizer::run_steps(const Piece& piece, const std::function<void(const Piece&)>& use) const {
  Piece current = piece;
  std::unique_ptr<Rewrite> storage;
  for (const auto& step : steps_) {
    if (current.text.empty()) break;
    auto next = std::make_unique<Rewrite>(current);
    step(current, *next);
    current = next->piece();
    storage = std::move(next);
  }
  use(current);
}

}  // namespace tokengraft::tokenizing
