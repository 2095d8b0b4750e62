#include "text/tokenizer/models/vocabulary.h"

#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

namespace tokengraft::tokenizing {

Vocabulary::Vocabulary(const TokenizerSpec& spec, const Normalizer& normalizer)
    : model_ids_(spec.vocab.size()), added_ids_(spec.added_tokens.size()) {
  if (!std::ranges::is_sorted(spec.vocab, {}, &VocabEntry::id)) {
    fail(ErrorKind::usage, "A TokenizerSpec's vocab must be sorted by id.");
  }
  for (const auto& entry : spec.vocab) add(entry.text, entry.id, false, model_ids_);
  for (const auto& token : spec.added_tokens) {
    add(token.content, token.id, token.special, added_ids_);
    if (!token.normalized) continue;
    normalizer.normalize({token.content}, [&](const Piece& piece) {
      if (piece.text != token.content) normalized_[token.id] = piece.text;
    });
  }
}

void Vocabulary::add(const std::string& text, std::int64_t id, bool special, StringIndex& index) {
  require_utf8(text, "A token");
  if (id < 0 || id >= kMaxTokenIds) {
    fail(ErrorKind::limit, in_quotes(text), " has the id ", id, "; ids must be from 0 and below ", kMaxTokenIds, ".");
  }
  if (id >= id_count()) entries_.resize(id + 1);
  entries_[id] = {static_cast<std::uint32_t>(texts_.size()), static_cast<std::uint32_t>(text.size()), true, special};
  texts_ += text;
  index.set(text, static_cast<std::int32_t>(id));
}

std::optional<std::int64_t> Vocabulary::id_of(std::string_view token) const {
  for (const auto* index : {&added_ids_, &model_ids_}) {
    if (const auto id = index->find(token); id != kAbsent) return id;
  }
  return std::nullopt;
}

std::optional<std::string_view> Vocabulary::token_of(std::int64_t id) const {
  if (!has(id)) return std::nullopt;
  return std::string_view(texts_).substr(entries_[id].start, entries_[id].length);
}

std::optional<std::string_view> Vocabulary::working_form(std::int64_t id) const {
  const auto found = normalized_.find(id);
  return found == normalized_.end() ? token_of(id) : found->second;
}

}  // namespace tokengraft::tokenizing
