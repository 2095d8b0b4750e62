#include "plan/token_index.h"

#include <algorithm>

#include "plan/spelling.h"

namespace tokengraft {

TokenIndex::TokenIndex(const TokenizerSpec& spec, std::int64_t rows) {
  const Spelling spelling(spec);
  std::vector<NewToken> by_id(spec.id_count(), {.id = -1});
  std::vector<bool> second_best(by_id.size());
  for (const auto& entry : spec.vocab) {
    by_id[entry.id] = {entry.id, spelling.bytes_of(entry.text), TokenKind::entry};
    second_best[entry.id] =
        spelling.fallback_byte(entry.text) || (!spelling.prefix.empty() && entry.text.starts_with(spelling.prefix));
  }
  for (const auto& token : spec.added_tokens)
    by_id[token.id] = {token.id, token.content, token.special ? TokenKind::special : TokenKind::added};
  for (auto& token : by_id) {
    if (token.id >= 0 && token.id < rows) tokens_.push_back(std::move(token));
  }
  ids_.reserve(tokens_.size());
  for (const bool second : {false, true}) {
    for (const auto& token : tokens_) {
      if (second_best[token.id] == second) ids_[token.text].push_back(token.id);
    }
  }
}

std::optional<std::int64_t> TokenIndex::find(const std::string& text) const {
  const auto found = ids_.find(text);
  return found == ids_.end() ? std::nullopt : std::optional(found->second.front());
}

std::vector<std::int64_t> TokenIndex::match(const TokenIndex& other) const {
  std::vector<std::int64_t> matches;
  for (const auto& token : other.tokens_) {
    const auto& theirs = other.ids_.at(token.text);
    const auto place = std::ranges::find(theirs, token.id) - theirs.begin();
    const auto ours = ids_.find(token.text);
    matches.push_back(ours != ids_.end() && place < std::ssize(ours->second) ? ours->second[place] : -1);
  }
  return matches;
}

}  // namespace tokengraft
