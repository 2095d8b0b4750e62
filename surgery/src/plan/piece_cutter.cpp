#include "plan/piece_cutter.h"

#include <algorithm>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/utf8.h"

#include "plan/round_trip.h"

namespace tokengraft {

std::vector<std::int64_t> PieceCutter::cut(const NewToken& token) const {
  auto ids = token.kind == TokenKind::entry ? cut_entry(token.text)
                                            : tokenizer_.encode(token.text, {.add_special_tokens = false});
  if (unknown_) std::erase(ids, *unknown_);
  return ids;
}

std::vector<std::int64_t> PieceCutter::cut_entry(std::string bytes) const {
  if (!spelling_.suffix.empty() && bytes.ends_with(' ')) bytes.pop_back();
  if (spelling_.byte_level) return tokenizer_.encode_pre_token(to_byte_level(bytes));
  std::vector<std::int64_t> ids;
  if (!is_utf8(bytes)) {
    for (const char byte : bytes) {
      if (const auto id = tokenizer_.id_of(fallback_token(byte))) ids.push_back(*id);
    }
    return ids;
  }
  if (!spelling_.space.empty()) {
    std::string word;
    for (const char byte : bytes) word += byte == ' ' ? spelling_.space : std::string(1, byte);
    return tokenizer_.encode_pre_token(word);
  }
  auto words = tokenizer_.pre_tokens(bytes);
  if (spelling_.model == "WordPiece" && !words.empty() && is_word(bytes)) words.front().insert(0, spelling_.prefix);
  for (const auto& word : words) std::ranges::copy(tokenizer_.encode_pre_token(word), std::back_inserter(ids));
  return ids;
}

}  // namespace tokengraft
