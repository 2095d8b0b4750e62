#include <memory>
#include <utility>

#include <utf8proc.h>

#include "tokengraft/core/base64.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/stages/normalizers.h"

namespace tokengraft::tokenizing {
namespace {

constexpr const char* kKey = "precompiled_charsmap";

/// Stored as the trie's size in bytes, a Darts double-array trie, then the replacements, each ended by a zero byte.
class CharacterMap {
 public:
  explicit CharacterMap(const Component& component) {
    const auto decoded = from_base64(component.text(kKey));
    if (!decoded) component.refuse(kKey, "base64");
    const auto& bytes = *decoded;
    const auto word = [&](std::size_t at) {
      std::uint32_t value = 0;
      for (std::size_t i = 4; i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[at + i]);
      return value;
    };
    if (bytes.size() < 8 || word(0) < 4 || word(0) > bytes.size() - 4) component.refuse(kKey, "a whole character map");
    units_.resize(word(0) / 4);
    for (std::size_t i = 0; i < units_.size(); ++i) units_[i] = word(4 + 4 * i);
    replacements_ = bytes.substr(4 + 4 * units_.size());
    require_utf8(replacements_, "The text of tokenizer.json's precompiled_charsmap");
  }

  /// For the shortest key that `text` starts with. SentencePiece takes the longest, but `tokenizers` does this.
  [[nodiscard]] std::optional<std::string_view> replacement(std::string_view text) const {
    std::uint32_t node = offset(units_[0]);
    for (const unsigned char byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || (units_[node] & 0x800000FF) != byte) break;
      const auto unit = units_[node];
      node ^= offset(unit);
      if ((unit & 0x100) == 0) continue;
      const std::size_t start = node < units_.size() ? units_[node] & 0x7FFFFFFF : replacements_.size();
      if (start >= replacements_.size() || is_continuation(replacements_[start])) {
        fail(ErrorKind::damaged, "tokenizer.json: the normalizer's precompiled_charsmap points outside itself.");
      }
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

 private:
  static std::uint32_t offset(std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

/// Calls `visit(begin, end)` for each character as a reader sees it, with its marks.
template <class Visit>
void for_each_grapheme(std::string_view text, Visit visit) {
  std::size_t start = 0;
  std::int32_t previous = 0;
  utf8proc_int32_t state = 0;
  for_each_character(text, [&](std::int32_t code, std::size_t at, std::size_t /*end*/) {
    const bool plain = previous < 0x80 && code < 0x80 && previous != '\r';
    if (plain) state = 0;
    if (at > 0 && (plain || utf8proc_grapheme_break_stateful(previous, code, &state)))
      visit(std::exchange(start, at), at);
    previous = code;
  });
  visit(start, text.size());
}

}  // namespace

Rewriter precompiled_normalizer(const Component& component) {
  return [map = std::make_shared<const CharacterMap>(component)](const Piece& in, Rewrite& out) {
    std::size_t copied = 0;
    const auto replace = [&](std::size_t begin, std::size_t end) {
      const auto replacement = map->replacement(in.text.substr(begin, end - begin));
      if (!replacement) return false;
      out.keep(std::exchange(copied, end), begin);
      out.put(*replacement, begin, end);
      return true;
    };
    // `tokenizers` tries a grapheme whole only if it has under six bytes.
    for_each_grapheme(in.text, [&](std::size_t begin, std::size_t end) {
      if ((end - begin < 6 && replace(begin, end)) || end - begin == 1) return;
      for_each_character(in.text.substr(begin, end - begin),
                         [&](std::int32_t, std::size_t from, std::size_t to) { replace(begin + from, begin + to); });
    });
    out.keep(copied, in.text.size());
  };
}

}  // namespace tokengraft::tokenizing
