#include "tokengraft/core/compressed_ids.h"

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "tokengraft/core/error.h"
#include "tokengraft/core/json.h"
#include "tokengraft/core/tokenizer.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/stages/normalizers.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMaxCompressedId = std::int64_t{1} << 40;

std::string normal_form(const std::string& text) {
  static const tokenizing::Normalizer fold(parse_config(R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "NFKC"}, {"type": "NFD"}, {"type": "StripAccents"}, {"type": "Lowercase"},
      {"type": "Replace", "pattern": {"Regex": "[ \t\r\n]+"}, "content": " "}]}})",
                                                        "Engram's normalizer"));
  std::string form;
  fold.normalize({text}, [&](const tokenizing::Piece& folded) { form = folded.text; });
  if (form == " ") return form;
  form.erase(0, tokenizing::skip_spaces(form, 0));
  return form.empty() ? text : form.substr(0, tokenizing::skip_spaces_back(form, form.size()));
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
    const auto key = key_of(before, id);
    // A row that is made anew for the token that it has already was padding when the map was made.
    const bool was_spare = id < std::ssize(kept) && kept[id] < 0 && key == key_of(after, id);
    if (key && !was_spare) known.try_emplace(*key, old_map[id]);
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
