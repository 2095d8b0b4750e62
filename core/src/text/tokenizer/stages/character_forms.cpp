#include "text/tokenizer/stages/character_forms.h"

#include <array>
#include <cstring>
#include <span>

#include <utf8proc.h>

#include "text/tokenizer/characters.h"

namespace tokengraft::tokenizing {
namespace {

constexpr std::uint64_t kUnfit = UINT64_MAX;

std::uint64_t packed(std::string_view form) {
  bool fits = form.size() < sizeof(std::uint64_t);
  for_each_character(form, [&](std::int32_t code, std::size_t, std::size_t) {
    fits = fits && utf8proc_get_property(code)->combining_class == 0;
  });
  if (!fits) return kUnfit;
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, form.data(), form.size());
  return bytes | std::uint64_t{form.size() + 1} << 56;
}

}  // namespace

bool CharacterForms::rewrite(const Piece& piece, const FormOf& form_of,
                             const std::function<void(const Piece&)>& use) const {
  std::array<char, 256> little;
  std::string large;
  std::span<char> room = little;
  std::size_t size = 0;
  std::size_t leading = 0;
  for (std::size_t at = 0; at < piece.text.size();) {
    const auto [code, length] = character_at(piece.text, at);
    if (code >= std::ssize(forms_)) return false;
    auto form = forms_[code].load(std::memory_order_relaxed);
    if (form == 0) forms_[code].store(form = packed(form_of(piece.text.substr(at, length))), std::memory_order_relaxed);
    if (form == kUnfit) return false;
    if (size + sizeof form > room.size()) {
      require_bounded(size);
      if (large.empty()) large.assign(little.data(), size);
      large.resize(size + size / 2);
      room = large;
    }
    std::memcpy(room.data() + size, &form, sizeof form);
    size += (form >> 56) - 1;
    if (at < piece.leading) leading = size;
    at += length;
  }
  use({{room.data(), size}, nullptr, leading});
  return true;
}

}  // namespace tokengraft::tokenizing
