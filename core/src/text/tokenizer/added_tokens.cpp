#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/pattern.h"

namespace tokengraft::tokenizing {
namespace {

bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
  static const auto kWord = Pattern::regex(R"([\w\u200C\u200D])");
  const auto is_word = [&](std::size_t at) {
    return kWord.find(text.substr(at, character_at(text, at).size), 0).has_value();
  };
  return (begin > 0 && is_word(previous_character(text, begin))) || (end < text.size() && is_word(end));
}

}  // namespace

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::vector<Trie::Entry> entries;
  for (const auto& token : tokens_) entries.push_back({token.content, static_cast<std::int32_t>(entries.size())});
  std::ranges::reverse(entries);  // Of two tokens that normalise alike, the first is found.
  trie_ = Trie(std::move(entries));
}

void AddedTokenMatcher::split(const Piece& piece, const std::function<void(const Piece&, std::int32_t)>& sink,
                              std::span<const std::size_t> literal) const {
  const auto text = piece.text;
  std::size_t done = 0;
  std::size_t spaces_end = 0;  // Remembered, so that a run of spaces is walked once.
  for (std::size_t at = 0; at < text.size() && !trie_.empty();) {
    const AddedToken* token = nullptr;
    std::size_t begin = at;
    std::size_t end = at + 1;
    trie_.for_each_prefix(text.substr(at), [&](std::size_t length, std::int32_t index) {
      token = &tokens_[index];
      end = begin + length;
    });
    at = end;
    if (!token || (token->single_word && touches_word(text, begin, end))) continue;
    if (!literal.empty() && std::ranges::binary_search(literal, piece.origins[begin].begin)) continue;
    if (token->lstrip) begin = begin <= done ? done : done + skip_spaces_back(text.substr(done), begin - done);
    if (token->rstrip) end = spaces_end = skip_spaces(text, std::max(end, spaces_end));
    if (done < begin) sink(piece.slice(done, begin), kAbsent);
    if (begin < end) sink(piece.slice(begin, end), static_cast<std::int32_t>(token->id));
    done = end;
  }
  if (done < text.size()) sink(piece.slice(done, text.size()), kAbsent);
}

}  // namespace tokengraft::tokenizing
