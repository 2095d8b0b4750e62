#include "formats/gguf/rewrite/token_lists.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <unordered_set>

#include "tokengraft/core/error.h"
#include "tokengraft/core/tokenizer.h"

#include "formats/gguf/gguf_tokenizer.h"

namespace tokengraft {
namespace {

constexpr const char* kTokensKey = "tokenizer.ggml.tokens";
constexpr const char* kTypesKey = "tokenizer.ggml.token_type";
constexpr const char* kScoresKey = "tokenizer.ggml.scores";
constexpr const char* kMergesKey = "tokenizer.ggml.merges";

bool is_matched_alike(const TokenSlot& a, const TokenSlot& b) {
  return a.added == nullptr || b.added == nullptr ? a.added == b.added : a.added->special == b.added->special;
}

class TokenLists {
 public:
  TokenLists(const GgufHeader& header, const VocabularyChange& change)
      : change_(change),
        kind_(header.text("tokenizer.ggml.model").value_or("")),
        texts_(change.tokens.size()),
        types_(texts_.size(), kNormal),
        scores_(texts_.size()) {
    const auto texts = header.texts(kTokensKey);
    const auto types = header.integers(kTypesKey);
    const auto scores = header.numbers(kScoresKey);
    if (!scores.empty()) lowest_ = static_cast<float>(std::ranges::min(scores));
    std::vector<std::int64_t> fresh;
    for (std::int64_t id = 0; id < std::ssize(texts_); ++id) {
      const auto old = change.old_ids[id];
      const auto& token = change.tokens[id];
      if (old < 0 || old >= std::ssize(texts) || (token.text.empty() && old != id) ||
          !is_matched_alike(change.old_tokens[old], token)) {
        fresh.push_back(id);
        continue;
      }
      texts_[id] = texts[old];
      if (old < std::ssize(types)) types_[id] = static_cast<std::int32_t>(types[old]);
      if (old < std::ssize(scores)) scores_[id] = static_cast<float>(scores[old]);
    }
    for (const auto id : fresh) describe(id);
    keep_texts_apart(fresh);
  }

  void set_in(GgufFile& file, const GgufHeader& header) const {
    require_hinted_tokens(header);
    file.set(kTokensKey, texts_);
    file.set(kTypesKey, types_);
    if (header.key(kScoresKey) != nullptr) file.set(kScoresKey, scores_);
  }

 private:
  void describe(std::int64_t id) {
    const auto& token = change_.tokens[id];
    std::string text(token.text);
    if (text.empty()) {
      types_[id] = kUnused;
      if (kind_ == "t5") scores_[id] = kNeverMatched;
      text = concat("[PAD", id, ']');
    } else if (token.added == nullptr) {
      // SentencePiece joins the neighbours with the highest score, so a later merge needs a lower one. Some files go
      // down to -1e9, where f32 has no room for a step of 1.
      lowest_ = std::min(lowest_ - 1, std::nextafter(lowest_, -INFINITY));
      scores_[id] = kind_ == "t5" ? static_cast<float>(token.score) : lowest_;
      if (kind_ == "bert") text = text.starts_with("##") ? text.substr(2) : "▁" + text;
    } else if (const auto word = as_word_piece(*token.added)) {
      text = "▁" + *word;
    } else {
      types_[id] = type_of_added(*token.added, /*goes_by_looks=*/false);
    }
    texts_[id] = own_texts_.emplace_back(std::move(text));
  }

  /// llama.cpp matches an added token before it folds case, and also inside words. WordPiece can do better with a
  /// piece.
  std::optional<std::string> as_word_piece(const AddedToken& token) {
    if (kind_ != "bert" || token.special || !token.normalized) return std::nullopt;
    if (!splitter_) {
      TokenizerSpec stages{.pipeline = change_.after.pipeline};
      stages.pipeline["model"] = {{"type", "BPE"}};
      splitter_.emplace(stages);
    }
    const auto words = splitter_->pre_tokens(token.content);
    return words.size() == 1 ? std::optional(words.front()) : std::nullopt;
  }

  /// llama.cpp aborts on two tokens with one text.
  void keep_texts_apart(const std::vector<std::int64_t>& fresh) {
    std::unordered_set<std::string_view> wanted;
    for (const auto id : fresh) wanted.insert(texts_[id]);
    std::unordered_multiset<std::string_view> found;
    for (const auto text : texts_) {
      if (wanted.contains(text)) found.insert(text);
    }
    for (const auto id : fresh) {
      if (found.count(texts_[id]) == 1) continue;
      if (types_[id] != kUnused) {
        fail(ErrorKind::unsupported, "In a GGUF file, ", in_quotes(change_.tokens[id].text), " would be written as ",
             in_quotes(texts_[id]), ", as another token is. Choose another text.");
      }
      found.erase(found.find(texts_[id]));
      std::string text(texts_[id]);
      while (std::ranges::count(texts_, text) > 0) text += '_';
      texts_[id] = own_texts_.emplace_back(std::move(text));
    }
  }

  void require_hinted_tokens(const GgufHeader& header) const {
    if (!is_named_phi3(header.text("general.name").value_or(""))) return;
    for (const std::string_view needed : {"<unk>", "<s>", "</s>", "<|endoftext|>"}) {
      if (std::ranges::count(texts_, needed) == 0)
        fail(ErrorKind::unsupported, "llama.cpp does not load a model named Phi-3 without ", in_quotes(needed), ".");
    }
  }

  const VocabularyChange& change_;
  std::string kind_;
  std::deque<std::string> own_texts_;
  std::vector<std::string_view> texts_;
  std::vector<std::int32_t> types_;
  std::vector<float> scores_;
  float lowest_ = 0;
  std::optional<Tokenizer> splitter_;
};

}  // namespace

void set_token_lists(GgufFile& file, const GgufHeader& header, const VocabularyChange& change) {
  TokenLists(header, change).set_in(file, header);
  if (header.key(kMergesKey) != nullptr && change.after.merges != change.before.merges) set_merges(file, change.after);
}

}  // namespace tokengraft
