#include "tokengraft/surgery/add_tokens.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tokengraft/core/byte_level.h"
#include "tokengraft/core/detail/pipeline.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/utf8.h"

#include "growth.h"
#include "round_trip.h"
#include "token_references.h"

namespace tokengraft {
namespace {

void require_valid(const std::string& token) {
  if (token.empty()) fail(ErrorKind::usage, "A token cannot be empty.");
  if (token.size() > kMaxTokenBytes)
    fail(ErrorKind::limit, "The token ", in_quotes(token.substr(0, 40)), "... has ", token.size(),
         " bytes, over the limit of ", kMaxTokenBytes, ".");
  require_utf8(token, concat("The token ", in_quotes(token)));
}

/// "'a', 'b' and 7 more"
std::string some_of(const std::vector<std::string>& tokens) {
  constexpr std::size_t kShown = 5;
  std::string text;
  for (std::size_t i = 0; i < std::min(kShown, tokens.size()); ++i) text += (i == 0 ? "" : ", ") + in_quotes(tokens[i]);
  return tokens.size() > kShown ? concat(text, " and ", tokens.size() - kShown, " more") : text;
}

/// Edits a tokenizer a token at a time, each step in constant time.
class TokenizerEditor {
 public:
  explicit TokenizerEditor(TokenizerSpec spec) : update_{std::move(spec)}, next_id_(update_.spec.id_count()) {
    const auto& vocab = update_.spec.vocab;
    byte_level_ = find_step(update_.spec, "decoder", "ByteLevel") != nullptr;
    // `tokenizers` numbers added tokens from the model's entry count, which is an id in use if ids have gaps.
    has_gaps_ = !vocab.empty() && vocab.back().id >= std::ssize(vocab);
    entries_.reserve(vocab.size());
    for (std::size_t i = 0; i < vocab.size(); ++i) entries_.emplace(vocab[i].text, i);
    for (std::size_t i = 0; i < update_.spec.added_tokens.size(); ++i)
      added_.emplace(update_.spec.added_tokens[i].content, i);
  }

  TokenizerUpdate& update() { return update_; }

  [[nodiscard]] std::optional<std::int64_t> find(const std::string& token) const {
    if (const auto found = added_.find(token); found != added_.end())
      return update_.spec.added_tokens[found->second].id;
    auto found = entries_.find(token);
    // In a byte-level vocabulary "é" spells the byte E9, and an added "é" would be given that id.
    if (found != entries_.end() && byte_level_ && reads_as_other_bytes(token) &&
        entries_.contains(to_byte_level(token))) {
      found = entries_.find(to_byte_level(token));
    }
    return found == entries_.end() ? std::nullopt : std::optional(update_.spec.vocab[found->second].id);
  }

  std::int64_t add(AddedToken token) {
    token.id = next_id_++;
    if (has_gaps_) update_.spec.vocab.push_back({token.content, token.id});
    return list(std::move(token)).id;
  }

  /// Makes a token that exists a special one, with the same id.
  const AddedToken& make_special(const std::string& text) {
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

  std::int64_t rename(const std::string& from, const std::string& to, bool special) {
    if (!added_.contains(from) && !entries_.contains(from))
      fail(ErrorKind::not_found, "Cannot rename ", in_quotes(from), ": there is no such token.");
    if (const auto id = find(to))
      fail(ErrorKind::usage, "Cannot rename ", in_quotes(from), " to ", in_quotes(to), ", which is token ", *id,
           " already.");
    if (!is_reserved(from))
      fail(ErrorKind::usage, "Cannot rename ", in_quotes(from),
           ": it is not a reserved token, and the tokenizer needs it to spell text.");
    if (auto entry = entries_.extract(from)) {
      update_.spec.vocab[entry.mapped()].text = entry.key() = to;
      entries_.insert(std::move(entry));
    }
    if (auto token = added_.extract(from)) {
      update_.spec.added_tokens[token.mapped()].content = token.key() = to;
      added_.insert(std::move(token));
    } else {
      list({.id = update_.spec.vocab[entries_.at(to)].id, .content = to});  // Else the text around it would split it.
    }
    if (special) make_special(to);
    respell_references(update_.spec, from, to);
    update_.renames[from] = to;
    return *find(to);
  }

 private:
  const AddedToken& list(AddedToken token) {
    if (token.special) update_.new_specials.push_back(token.content);
    added_.emplace(token.content, update_.spec.added_tokens.size());
    return update_.spec.added_tokens.emplace_back(std::move(token));
  }

  /// An added token, or an entry in brackets such as [unused1], that no merge makes or uses.
  [[nodiscard]] bool is_reserved(const std::string& token) const {
    const bool bracketed = token.size() > 2 && ((token.starts_with('[') && token.ends_with(']')) ||
                                                (token.starts_with('<') && token.ends_with('>')));
    if (!added_.contains(token) && (!bracketed || token.starts_with("<0x"))) return false;
    return !entries_.contains(token) || std::ranges::none_of(update_.spec.merges, [&](const auto& merge) {
      const auto& [left, right] = merge;
      return left == token || right == token || (left.size() + right.size() == token.size() && left + right == token);
    });
  }

  TokenizerUpdate update_;
  std::int64_t next_id_;
  bool byte_level_ = false;
  bool has_gaps_ = false;
  std::unordered_map<std::string, std::size_t> entries_;  ///< Places in the model's vocabulary.
  std::unordered_map<std::string, std::size_t> added_;    ///< Places among the added tokens.
};

/// `tokens` and the roles' tokens, each once.
std::vector<std::string> distinct_tokens(const std::vector<std::string>& tokens, const AddTokensOptions& options) {
  std::vector<std::string> distinct;
  std::vector<std::string> repeated;
  std::unordered_set<std::string_view> seen;
  for (const auto& token : tokens) (seen.insert(token).second ? distinct : repeated).push_back(token);
  if (!repeated.empty()) warn(concat("Listed more than once, and added once: ", some_of(repeated), "."));
  for (const auto& [role, token] : options.roles) {
    if (role != "eos" && role != "bos" && role != "pad")
      fail(ErrorKind::usage, "Unknown role ", in_quotes(role), ". Supported: eos, bos, pad.");
    if (seen.insert(token).second) distinct.push_back(token);
  }
  std::ranges::for_each(distinct, require_valid);
  return distinct;
}

void warn_about_words(const std::vector<std::string>& words, const TokenizerSpec& spec,
                      const AddTokensOptions& options) {
  if (words.empty()) return;
  if (find_step(spec, "normalizer", "Prepend") != nullptr) {
    warn(concat(
        "With this tokenizer these match only where a word starts, but also inside longer words that start with them: ",
        some_of(words), "."));
  } else if (!options.single_word) {
    warn(concat("These will also match inside other words: ", some_of(words),
                ". Pass --single-word to match whole words only."));
  }
}

}  // namespace

VocabEdit add_tokens(Vocabulary vocabulary, const std::vector<std::string>& tokens, const AddTokensOptions& options) {
  if (!vocabulary.tokenizer)
    fail(ErrorKind::not_found, "The model has no tokenizer to add tokens to. Use 'resize' to add rows alone.");
  if (tokens.empty() && options.roles.empty() && options.renames.empty())
    fail(ErrorKind::usage, "No tokens were given. Pass --token or --tokens-file.");
  TokenizerEditor editor(*vocabulary.tokenizer);
  TokenizerUpdate& update = editor.update();

  std::vector<std::int64_t> new_ids;
  std::vector<std::string> spelled_anew;
  for (const auto& [from, to] : options.renames) {
    require_valid(to);
    if (options.renames.contains(to))
      fail(ErrorKind::usage, in_quotes(to), " is both renamed and a new name. Rename in two steps.");
    new_ids.push_back(editor.rename(from, to, options.special));
    spelled_anew.push_back(to);
  }

  VocabEdit::TokenIds added;
  VocabEdit::TokenIds existing;
  std::vector<NewToken> fresh;
  std::vector<std::string> known;
  std::vector<std::string> words;
  for (const auto& token : distinct_tokens(tokens, options)) {
    const bool has_role = std::ranges::any_of(options.roles, [&](const auto& role) { return role.second == token; });
    const bool special = options.special || has_role;
    if (const auto id = editor.find(token)) {
      if (special) editor.make_special(token);
      existing.emplace_back(token, *id);
      if (!has_role) known.push_back(token);
      continue;
    }
    // Only words are normalized: a normalizer could turn a marker or a line end into a plain space, or nothing.
    const bool word = !special && is_word(token);
    if (word && words.empty()) update.pipeline_changed |= mend_word_spacing(update.spec);
    if (word) words.push_back(token);
    // A word that takes its own space follows a letter, which single_word would forbid.
    const bool single_word =
        options.single_word && !(word && find_step(update.spec, "normalizer", "Prepend") != nullptr);
    new_ids.push_back(
        editor.add({.content = token, .single_word = single_word, .normalized = word, .special = special}));
    added.emplace_back(token, new_ids.back());
    fresh.push_back({new_ids.back(), token, special ? TokenKind::special : TokenKind::added});
    spelled_anew.push_back(token);
  }
  if (!known.empty()) warn(concat("Already in the vocabulary, so given no new row: ", some_of(known), "."));
  warn_about_words(words, update.spec, options);
  update.pipeline_changed |= mend_byte_level_decoder(update.spec, spelled_anew);

  update.roles = options.roles;
  for (const auto& [role, token] : options.roles) {
    const auto& old = vocabulary.roles[role];
    point_role_at(update.spec, role, options.renames.contains(old) ? options.renames.at(old) : old,
                  editor.make_special(token));
  }
  std::ranges::stable_sort(update.spec.added_tokens, {}, &AddedToken::id);

  auto edit = plan_growth(vocabulary, std::max(vocabulary.rows, update.spec.id_count()), options.multiple_of,
                          make_initializer(vocabulary, options.init, std::move(fresh)));
  for (const auto& [token, id] : added) edit.kept[id] = VocabEdit::kFresh;
  edit.untrained.insert(edit.untrained.end(), new_ids.begin(), new_ids.end());
  std::ranges::sort(edit.untrained);
  edit.untrained.erase(std::ranges::unique(edit.untrained).begin(), edit.untrained.end());
  if (options.init.donor) edit.sources.push_back(options.init.donor->path);
  edit.added = std::move(added);
  edit.existing = std::move(existing);
  edit.tokenizer = std::move(update);
  return edit;
}

VocabEdit add_tokens(const Checkpoint& base, const std::vector<std::string>& tokens, const AddTokensOptions& options) {
  return add_tokens(Vocabulary::of(base), tokens, options);
}

}  // namespace tokengraft
