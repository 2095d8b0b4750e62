#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "text/tokenizer/characters.h"
#include "text/tokenizer/models/model.h"
#include "text/tokenizer/models/trie.h"

namespace tokengraft::tokenizing {
namespace {

constexpr double kUnknownPenalty = 10;

/// `tokenizers` reads a number as its digits over a power of ten, which rounds twice. That last bit breaks the tie
/// between two orders of the same tokens, as in a row of dots.
double as_tokenizers_reads(double score) {
  constexpr int kExactPowers = 22;
  std::array<char, 32> buffer{};
  const auto* end =
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), score, std::chars_format::scientific).ptr;
  std::uint64_t digits = 0;
  int decimals = -1;
  const char* at = buffer.data();
  for (; at < end && *at != 'e'; ++at) {
    if (*at < '0' || *at > '9') continue;
    digits = digits * 10 + (*at - '0');
    ++decimals;
  }
  int exponent = 0;
  if (at < end) std::from_chars(at + (at[1] == '+' ? 2 : 1), end, exponent);
  decimals -= exponent;
  if (decimals <= 0 || decimals > kExactPowers) return score;
  double power = 1;
  while (decimals-- > 0) power *= 10;
  return std::copysign(static_cast<double>(digits) / power, score);
}

/// Finds the cut with the highest total score, by Viterbi's method.
class Unigram final : public Model {
 public:
  Unigram(const Component& settings, const TokenizerSpec& spec, const StringIndex& vocab)
      : vocab_(vocab), scores_(spec.id_count()), unknown_(settings.number("unk_id", kAbsent)), bytes_(settings, vocab) {
    if (unknown_ >= std::ssize(spec.vocab)) settings.refuse("unk_id", "an id of the vocabulary");
    std::vector<Trie::Entry> entries;
    for (const auto& entry : spec.vocab) {
      entries.push_back({entry.text, static_cast<std::int32_t>(entry.id)});
      scores_[entry.id] = as_tokenizers_reads(entry.score);
      unknown_score_ = std::min(unknown_score_, scores_[entry.id] - kUnknownPenalty);
    }
    trie_ = Trie(std::move(entries));
  }

  void encode(std::string_view word, std::vector<Token>& out) const override {
    const auto best = best_paths(word);
    const auto before = out.size();
    for (auto end = static_cast<std::uint32_t>(word.size()); end > 0;) {
      auto begin = best[end].begin;
      if (best[end].id != unknown_) {
        out.push_back({best[end].id, begin, end});
      } else {
        while (begin > 0 && best[begin].id == unknown_) begin = best[begin].begin;
        const auto first = std::ssize(out);
        append_unknown(word.substr(begin, end - begin), begin, end, out);
        std::reverse(out.begin() + first, out.end());
      }
      end = begin;
    }
    std::ranges::reverse(std::span(out).subspan(before));
  }

 private:
  /// The best path to an offset, by its last token.
  struct Path {
    double score = 0;
    std::uint32_t begin = 0;
    std::int32_t id = kAbsent;
  };

  [[nodiscard]] std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for_each_character(word, [&](std::int32_t /*code*/, std::size_t begin, std::size_t end) {
      const auto improves = [&](std::size_t to, double score) {
        return best[to].id == kAbsent || best[begin].score + score > best[to].score;
      };
      const auto take = [&](std::size_t to, double score, std::int32_t id) {
        best[to] = {best[begin].score + score, static_cast<std::uint32_t>(begin), id};
      };
      bool known = false;
      trie_.for_each_prefix(word.substr(begin), [&](std::size_t length, std::int32_t id) {
        if (improves(begin + length, scores_[id])) take(begin + length, scores_[id], id);
        known |= begin + length == end;
      });
      if (known || !improves(end, unknown_score_)) return;
      if (unknown_ == kAbsent) {
        fail(ErrorKind::mismatch, "The tokenizer has no token for ", in_quotes(word.substr(begin, end - begin)),
             ", and no unk_id.");
      }
      take(end, unknown_score_, unknown_);
    });
    return best;
  }

  void append_unknown(std::string_view text, std::uint32_t begin, std::uint32_t end, std::vector<Token>& out) const {
    const auto id = vocab_.find(text);
    if (id != kAbsent || !bytes_.append(text, begin, end, out))
      out.push_back({id == kAbsent ? unknown_ : id, begin, end});
  }

  const StringIndex& vocab_;
  std::vector<double> scores_;
  std::int32_t unknown_;
  double unknown_score_ = HUGE_VAL;
  ByteTokens bytes_;
  Trie trie_;
};

}  // namespace

std::unique_ptr<const Model> make_unigram(const Component& settings, const TokenizerSpec& spec,
                                          const StringIndex& vocab) {
  return std::make_unique<Unigram>(settings, spec, vocab);
}

}  // namespace tokengraft::tokenizing
