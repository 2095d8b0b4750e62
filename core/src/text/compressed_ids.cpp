#include "tokengraft/core/compressed_ids.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include <utf8proc.h>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMaxCompressedId = std::int64_t{1} << 40;

/// NFKC and then NFD, which is NFKD, without combining marks.
std::string without_accents(const std::string& text) {
  utf8proc_uint8_t* mapped = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) fail(ErrorKind::damaged, "Cannot normalise the token ", in_quotes(text), ": ", utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(mapped), static_cast<std::size_t>(size)};
}

/// Unicode's White_Space.
bool is_white_space(std::int32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 || utf8proc_category_string(code)[0] == 'Z';
}

std::string normal_form(const std::string& text) {
  const auto plain = without_accents(text);
  std::string form;
  std::size_t begin = std::string::npos;
  std::size_t end = 0;
  for (std::string_view rest = plain; !rest.empty();) {
    const auto [code, size] = first_character(rest);
    rest.remove_prefix(size);
    const bool collapses = code == ' ' || code == '\t' || code == '\r' || code == '\n';
    if (collapses && form.ends_with(' ')) continue;
    if (!is_white_space(code)) begin = std::min(begin, form.size());
    append_character(form, collapses ? ' ' : utf8proc_tolower(code));
    if (!is_white_space(code)) end = form.size();
  }
  if (form == " ") return form;
  return end == 0 ? text : form.substr(begin, end - begin);
}

/// What tokens that share a compressed id have in common. Unset where `id` has no token.
std::optional<std::string> key_of(const Tokenizer* tokenizer, std::int64_t id) {
  const auto spelling = tokenizer != nullptr ? tokenizer->token_of(id) : std::nullopt;
  if (!spelling) return std::nullopt;
  const auto text = tokenizer->decode({&id, 1});
  return text.find("\uFFFD") != std::string::npos ? std::string(*spelling) : normal_form(text);
}

}  // namespace

std::vector<std::int64_t> compress_ids(const Tokenizer& tokenizer) {
  return extend_compressed_ids({}, std::vector<std::int64_t>(tokenizer.id_count(), -1), nullptr, &tokenizer);
}

std::vector<std::int64_t> extend_compressed_ids(std::span<const std::int64_t> old_map,
                                                std::span<const std::int64_t> kept, const Tokenizer* before,
                                                const Tokenizer* after) {
  std::unordered_map<std::string, std::int64_t> known;
  std::int64_t fresh = 0;
  for (std::int64_t id = 0; id < std::ssize(old_map); ++id) {
    if (old_map[id] < 0 || old_map[id] > kMaxCompressedId) {
      fail(ErrorKind::damaged, "Engram's id map gives token ", id, " the id ", old_map[id], ", outside 0 to ",
           kMaxCompressedId, ".");
    }
    fresh = std::max(fresh, old_map[id] + 1);
    if (const auto key = key_of(before, id)) known.try_emplace(*key, old_map[id]);
  }
  std::vector<std::int64_t> map(kept.size());
  for (std::int64_t id = 0; id < std::ssize(kept); ++id) {
    if (kept[id] >= std::ssize(old_map)) {
      fail(ErrorKind::mismatch, "Token ", id, " keeps row ", kept[id], ", but Engram's id map has ", old_map.size(),
           " entries.");
    }
    if (kept[id] >= 0) {
      map[id] = old_map[kept[id]];
      continue;
    }
    const auto key = key_of(after, id);
    map[id] = key ? known.try_emplace(*key, fresh).first->second : fresh;
    if (map[id] == fresh) ++fresh;
  }
  return map;
}

}  // namespace tokengraft
