#include "plan/add/tokenizer_editor.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"

#include "apply/token_references.h"
#include "plan/growth.h"
#include "plan/round_trip.h"
#include "plan/spelling.h"

namespace tokengraft {
namespace {

/// Tokens can be added to a tokenizer that we cannot run. They are then known by their spelling alone.
std::optional<Tokenizer> runnable(const TokenizerSpec& spec) {
  try {
    return nearest_tokenizer(spec);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return std::nullopt;
  }
}

}  // namespace

TokenizerEditor::TokenizerEditor(const TokenizerSpec& spec)
    : original_(spec), update_{spec}, next_id_(spec.id_count()) {
  const auto& vocab = spec.vocab;
  byte_level_ = find_step(spec, "decoder", "ByteLevel") != nullptr;
  // `tokenizers` numbers added tokens from the model's entry count, which is an id in use if ids have gaps.
  has_gaps_ = !vocab.empty() && vocab.back().id >= std::ssize(vocab);
  index_entries();
  if (const auto steps = spec.pipeline.value("normalizer", OrderedJson()); !steps.is_null())
    normalizer_ = runnable({.pipeline = {{"normalizer", steps}, {"model", {{"type", "BPE"}}}}});
  for (std::size_t i = 0; i < spec.added_tokens.size(); ++i) {
    const auto& token = spec.added_tokens[i];
    added_.emplace(token.content, i);
    if (token.normalized) words_.emplace(normal_form(token.content), token.id);
  }
}

void TokenizerEditor::index_entries() {
  const auto& vocab = update_.spec.vocab;
  entries_ = StringIndex(vocab.size());
  // Of two equal texts, the first has the token.
  for (auto i = vocab.size(); i-- > 0;) entries_.set(vocab[i].text, static_cast<std::int32_t>(i));
}

std::optional<std::size_t> TokenizerEditor::entry_place(const std::string& text) const {
  const auto place = entries_.find(text);
  return place != kAbsent && update_.spec.vocab[place].text == text ? std::optional<std::size_t>(place) : std::nullopt;
}

std::string TokenizerEditor::normal_form(const std::string& word) const {
  return normalizer_ ? normalizer_->normalize(word) : word;
}

std::optional<std::int64_t> TokenizerEditor::encoded_as(const std::string& text) {
  if (added_.contains(text)) return find(text);
  const auto normal = is_word(text) ? normal_form(text) : text;
  if (is_word(text) && words_.contains(normal)) return words_.at(normal);
  // Building the tokenizer takes longer than all the rest, so it is asked only where an entry could be the answer.
  const auto marked = "▁" + normal.substr(normal.starts_with(' ') ? 1 : 0);
  if (std::ranges::none_of(std::array{normal, marked, to_byte_level(normal), to_byte_level(normal) + "</w>"},
                           [&](const auto& one) { return entry_place(one).has_value(); }))
    return std::nullopt;
  if (!tokenizer_) tokenizer_ = runnable(original_);
  if (!*tokenizer_) return find(text);
  const auto ids = (*tokenizer_)->encode(text, {.add_special_tokens = false});
  return ids.size() == 1 && ids.front() != original_.unknown_id() ? std::optional(ids.front()) : std::nullopt;
}

std::optional<std::int64_t> TokenizerEditor::find(const std::string& token) const {
  if (const auto found = added_.find(token); found != added_.end()) return update_.spec.added_tokens[found->second].id;
  auto found = entry_place(token);
  // In a byte-level vocabulary "é" spells the byte E9, and an added "é" would be given that id.
  if (found && byte_level_ && reads_as_other_bytes(token)) found = entry_place(to_byte_level(token)).value_or(*found);
  return found ? std::optional(update_.spec.vocab[*found].id) : std::nullopt;
}

std::int64_t TokenizerEditor::add(AddedToken token) {
  token.id = next_id_++;
  if (has_gaps_) update_.spec.vocab.push_back({token.content, token.id});
  return list(std::move(token)).id;
}

std::int64_t TokenizerEditor::add_as_merge(const std::string& character) {
  auto& spec = update_.spec;
  pin_added_tokens(spec);
  spec.vocab.push_back({to_byte_level(character), next_id_});
  spec.merges.emplace_back(to_byte_level(character.substr(0, 1)), to_byte_level(character.substr(1)));
  index_entries();
  return next_id_++;
}

const AddedToken& TokenizerEditor::make_special(const std::string& text) {
  if (!added_.contains(text)) {
    if (byte_level_ && reads_as_other_bytes(text))
      fail(ErrorKind::unsupported, in_quotes(text),
           " spells other bytes in this byte-level vocabulary, so it cannot be a special token.");
    return list({.id = *find(text), .content = text, .special = true});
  }
  auto& token = update_.spec.added_tokens[added_.at(text)];
  if (!std::exchange(token.special, true)) update_.new_specials.push_back(text);
  return token;
}

std::int64_t TokenizerEditor::rename(const std::string& from, const std::string& to, bool special) {
  if (!added_.contains(from) && !entry_place(from))
    fail(ErrorKind::not_found, "Cannot rename ", in_quotes(from), ": there is no such token.");
  if (const auto id = find(to))
    fail(ErrorKind::usage, "Cannot rename ", in_quotes(from), " to ", in_quotes(to), ", which is token ", *id,
         " already.");
  if (!is_reserved(from))
    fail(ErrorKind::usage, "Cannot rename ", in_quotes(from),
         ": it is not a reserved token, and the tokenizer needs it to spell text.");
  if (const auto place = entry_place(from)) {
    update_.spec.vocab[*place].text = to;
    entries_.set(to, static_cast<std::int32_t>(*place));
  }
  if (auto token = added_.extract(from)) {
    update_.spec.added_tokens[token.mapped()].content = token.key() = to;
    added_.insert(std::move(token));
  } else {
    list({.id = update_.spec.vocab[entries_.find(to)].id, .content = to});  // Else the text around it would split it.
  }
  if (special) make_special(to);
  respell_references(update_.spec, from, to);
  update_.renames[from] = to;
  return *find(to);
}

const AddedToken& TokenizerEditor::list(AddedToken token) {
  if (token.special) update_.new_specials.push_back(token.content);
  if (token.normalized && !token.special && is_word(token.content))
    words_.emplace(normal_form(token.content), token.id);
  added_.emplace(token.content, update_.spec.added_tokens.size());
  return update_.spec.added_tokens.emplace_back(std::move(token));
}

/// An added token, or an entry in brackets such as [unused1], that no merge makes or uses.
bool TokenizerEditor::is_reserved(const std::string& token) const {
  const bool bracketed = token.size() > 2 && ((token.starts_with('[') && token.ends_with(']')) ||
                                              (token.starts_with('<') && token.ends_with('>')));
  if (!added_.contains(token) && (!bracketed || token.starts_with("<0x"))) return false;
  return !entry_place(token) || std::ranges::none_of(update_.spec.merges, [&](const auto& merge) {
    const auto& [left, right] = merge;
    return left == token || right == token || (left.size() + right.size() == token.size() && left + right == token);
  });
}

}  // namespace tokengraft
