#include "learn/gentle_entries.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tokengraft/core/interrupt.h"

#include "learn/word_counts.h"

namespace tokengraft {
namespace {

/// What an old token in a recut stretch costs, in tokens saved.
constexpr double kRecutCost = 0.4;

/// A token that is saved at the start of a word moves a text's vector about twice as far as one inside it. Where the
/// count is free, more entries of the second kind make up for those of the first, whose savings count only this much.
constexpr double kWordStartWeight = 0.2;

/// A piece's worth depends on which others there are, so only this share goes before they are weighed again.
constexpr double kDroppedAtOnce = 0.2;

/// A piece that joins old ones can learn to stand for them. But WordPiece takes the longest piece that fits, even if it
/// ends inside an old one. The word is then recut until the two ways meet again, and no row stands for what it was.
struct PieceUse {
  std::int64_t saved = 0;
  std::int64_t recut = 0;  ///< The old tokens in the recut stretches that it begins.
  bool starts_word = false;

  [[nodiscard]] double worth(double start_weight = 1) const {
    return (starts_word ? start_weight : 1) * static_cast<double>(saved) - kRecutCost * static_cast<double>(recut);
  }
};

/// Where in its word each piece ends. Empty if the word is unknown.
std::vector<std::size_t> piece_ends(const std::vector<std::int64_t>& ids, const Tokenizer& tokenizer,
                                    std::optional<std::int64_t> unknown, std::size_t prefix_size) {
  std::vector<std::size_t> ends;
  for (const auto id : ids) {
    if (id == unknown) return {};
    const auto size = tokenizer.token_of(id).value_or("").size();
    ends.push_back(ends.empty() ? size : ends.back() + size - prefix_size);
  }
  return ends;
}

/// The corpus's words, to try new WordPiece entries on.
class PieceTrial {
 public:
  PieceTrial(TokenizerSpec spec, WordCounts words)
      : spec_(std::move(spec)), prefix_size_(Spelling(spec_).prefix.size()), words_(std::move(words)) {
    const Tokenizer old(spec_);
    const auto unknown = spec_.unknown_id();
    for (const auto& word : words_)
      old_ends_.push_back(piece_ends(old.encode_pre_token(word.first), old, unknown, prefix_size_));
  }

  [[nodiscard]] std::vector<PieceUse> uses_of(const std::vector<LearnedEntry>& entries) const {
    auto spec = spec_;
    const auto first_id = spec.id_count();
    auto id = first_id;
    for (const auto& entry : entries) spec.vocab.push_back({entry.text, id++});
    const Tokenizer tokenizer(spec);
    const auto unknown = spec.unknown_id();
    std::vector<PieceUse> uses(entries.size());
    for (std::size_t word = 0; word < words_.size(); ++word) {
      const auto& old_ends = old_ends_[word];
      if (old_ends.size() < 2) continue;
      const auto& [text, times] = words_[word];
      const auto ids = tokenizer.encode_pre_token(text);
      const auto ends = piece_ends(ids, tokenizer, unknown, prefix_size_);
      auto old_start = old_ends.begin();
      for (std::int64_t start = 0, end = 0; end < std::ssize(ends); ++end) {
        const auto met = std::find(old_start, old_ends.end(), ends[end]);
        if (met == old_ends.end()) continue;
        if (ids[start] >= first_id) {
          auto& use = uses[ids[start] - first_id];
          use.starts_word = start == 0;
          use.saved += times * ((met - old_start) - (end - start));
          if (end > start) use.recut += times * (met - old_start + 1);
        }
        start = end + 1;
        old_start = met + 1;
      }
    }
    return uses;
  }

 private:
  TokenizerSpec spec_;
  std::size_t prefix_size_;
  WordCounts words_;
  std::vector<std::vector<std::size_t>> old_ends_;
};

/// GentleLimits, in tokens of the corpus.
struct Bounds {
  std::int64_t count = 0;
  double most_saved = HUGE_VAL;
  double least_saved = -HUGE_VAL;
  double start_weight = 1;
};

/// A WordPiece entry needs no other, so any may go. The least worthy do, a few at a time.
std::vector<LearnedEntry> worthiest(std::vector<LearnedEntry> entries, const PieceTrial& trial, const Bounds& bounds) {
  while (true) {
    check_interrupt();
    const auto uses = trial.uses_of(entries);
    std::vector<std::size_t> order(entries.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) {
      return std::pair(uses[i].worth() >= bounds.least_saved, uses[i].worth(bounds.start_weight));
    });
    double saved = 0;
    for (const auto& use : uses) saved += static_cast<double>(use.saved);
    const auto fewest =
        order.size() - static_cast<std::size_t>(std::ceil(kDroppedAtOnce * static_cast<double>(order.size())));
    while (order.size() > std::max<std::size_t>(fewest, 1)) {
      const auto& last = uses[order.back()];
      if (std::ssize(order) <= bounds.count && saved <= bounds.most_saved && last.worth() >= bounds.least_saved) break;
      saved -= static_cast<double>(last.saved);
      order.pop_back();
    }
    if (order.size() == entries.size()) return entries;
    std::ranges::sort(order);
    std::vector<LearnedEntry> kept;
    kept.reserve(order.size());
    for (const auto i : order) kept.push_back(std::move(entries[i]));
    entries = std::move(kept);
  }
}

/// Other entries are made of earlier ones, so only the last may go.
std::vector<LearnedEntry> earliest(std::vector<LearnedEntry> entries, const Bounds& bounds) {
  std::int64_t kept = 0;
  for (double saved = 0; kept < std::min(std::ssize(entries), bounds.count) && saved < bounds.most_saved; ++kept) {
    const auto own = static_cast<double>(entries[kept].saved);
    if (kept > 0 && own < bounds.least_saved) break;
    saved += own;
  }
  entries.resize(kept);
  return entries;
}

}  // namespace

std::vector<LearnedEntry> gentle_entries(std::vector<LearnedEntry> entries, const TokenizerSpec& spec,
                                         const Passages& corpus, std::int64_t count,
                                         const std::optional<GentleLimits>& limits) {
  const Spelling spelling(spec);
  const Tokenizer tokenizer(spec);
  auto words = count_words(corpus, tokenizer, spelling);
  Bounds bounds{.count = count};
  if (limits) {
    double tokens = 0;
    for (const auto& [word, times] : words)
      tokens += static_cast<double>(times * std::ssize(tokenizer.encode_pre_token(word)));
    bounds = {count, limits->most_saved * tokens, limits->least_saved * tokens, kWordStartWeight};
  }
  if (spelling.model != "WordPiece") return earliest(std::move(entries), bounds);
  return worthiest(std::move(entries), PieceTrial(spec, std::move(words)), bounds);
}

}  // namespace tokengraft
