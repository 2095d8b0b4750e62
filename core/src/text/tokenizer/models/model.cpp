#include "text/tokenizer/models/model.h"

#include <algorithm>

#include "tokengraft/core/byte_level.h"

#include "text/tokenizer/characters.h"
#include "text/tokenizer/models/trie.h"

namespace tokengraft::tokenizing {
namespace {

class WordLevel final : public Model {
 public:
  WordLevel(const Component& settings, const TokenizerSpec& /*spec*/, const StringIndex& vocab)
      : vocab_(vocab), unknown_(settings, vocab) {}

  void encode(std::string_view word, std::vector<Token>& out) const override {
    const auto id = vocab_.find(word);
    out.push_back({id == kAbsent ? unknown_.id_for(word) : id, 0, static_cast<std::uint32_t>(word.size())});
  }

 private:
  const StringIndex& vocab_;
  UnknownToken unknown_;
};

/// Takes the longest token each time. A word that it cannot finish is unknown as a whole.
class WordPiece final : public Model {
 public:
  WordPiece(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab)
      : unknown_(settings, vocab), longest_word_(settings.number("max_input_chars_per_word", 100)) {
    const auto prefix = settings.text("continuing_subword_prefix", "##");
    std::vector<Trie::Entry> first;
    std::vector<Trie::Entry> later;
    for (const auto& entry : spec.vocab) {
      first.push_back({entry.text, static_cast<std::int32_t>(entry.id)});
      if (entry.text.starts_with(prefix)) later.push_back({first.back().key.substr(prefix.size()), first.back().value});
    }
    first_ = Trie(std::move(first));
    later_ = Trie(std::move(later));
  }

  void encode(std::string_view word, std::vector<Token>& out) const override {
    const auto before = out.size();
    if (std::ssize(word) - std::ranges::count_if(word, is_continuation) <= longest_word_ && cut(word, out)) return;
    out.resize(before);
    out.push_back({unknown_.id_for(word), 0, static_cast<std::uint32_t>(word.size())});
  }

 private:
  bool cut(std::string_view word, std::vector<Token>& out) const {
    for (std::uint32_t at = 0; at < word.size(); at = out.back().end) {
      auto& token = out.emplace_back(Token{kAbsent, at, at});
      (at == 0 ? first_ : later_).for_each_prefix(word.substr(at), [&](std::size_t length, std::int32_t id) {
        token = {id, at, at + static_cast<std::uint32_t>(length)};
      });
      if (token.id == kAbsent) return false;
    }
    return true;
  }

  UnknownToken unknown_;
  std::int32_t longest_word_;
  Trie first_;
  Trie later_;
};

template <class Kind>
std::unique_ptr<const Model> make(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab) {
  return std::make_unique<Kind>(settings, spec, vocab);
}

}  // namespace

std::unique_ptr<const Model> Model::create(const TokenizerSpec& spec, const StringIndex& vocab) {
  static const Choices<decltype(&make_bpe)> kKinds = {
      {"BPE", make_bpe}, {"Unigram", make_unigram}, {"WordLevel", make<WordLevel>}, {"WordPiece", make<WordPiece>}};
  if (!spec.pipeline.contains("model")) fail(ErrorKind::damaged, "tokenizer.json has no model.");
  const Component settings(spec.pipeline["model"], "model");
  return settings.choose("type", kKinds)(settings, spec, vocab);
}

UnknownToken::UnknownToken(const Component& settings, const StringIndex& vocab)
    : text_(settings.text("unk_token", "")), id_(vocab.find(text_)) {}

std::int32_t UnknownToken::id_for(std::string_view text) const {
  if (id_ != kAbsent) return id_;
  fail(ErrorKind::mismatch, "The tokenizer has no token for ", in_quotes(text), ", and its unk_token, ",
       in_quotes(text_), ", is not in its vocabulary.");
}

ByteTokens::ByteTokens(const Component& settings, const StringIndex& vocab) {
  ids_.fill(kAbsent);
  if (!settings.flag("byte_fallback", false)) return;
  for (std::size_t byte = 0; byte < ids_.size(); ++byte)
    ids_[byte] = vocab.find(fallback_token(static_cast<char>(byte)));
}

bool ByteTokens::append(std::string_view text, std::uint32_t begin, std::uint32_t end, std::vector<Token>& out) const {
  if (std::ranges::any_of(text, [&](unsigned char byte) { return ids_[byte] == kAbsent; })) return false;
  for (const unsigned char byte : text) out.push_back({ids_[byte], begin, end});
  return true;
}

}  // namespace tokengraft::tokenizing
