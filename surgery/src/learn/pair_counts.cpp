#include "learn/pair_counts.h"

#include <utility>

namespace tokengraft {
namespace {

std::uint64_t key_of(std::int64_t left, std::int64_t right) { return static_cast<std::uint64_t>(left << 32 | right); }

}  // namespace

void PairCounts::count(std::int64_t left, std::int64_t right, std::uint32_t word) {
  const auto [place, is_new] = tallies_.try_emplace(key_of(left, right));
  if (is_new) unqueued_.push_back(place->first);
  auto& tally = place->second;
  tally.count += words_[word].count;
  if (tally.words.empty() || tally.words.back() != word) tally.words.push_back(word);
}

void PairCounts::discount(std::int64_t left, std::int64_t right, std::uint32_t word) {
  tallies_.at(key_of(left, right)).count -= words_[word].count;
}

void PairCounts::add_word(std::span<const std::int64_t> symbols, std::int64_t count) {
  if (symbols.size() < 2) return;
  words_.push_back({symbols_.size(), symbols.size(), count});
  for (const auto symbol : symbols) symbols_.push_back(static_cast<std::int32_t>(symbol));
  for (std::size_t i = 1; i < symbols.size(); ++i)
    this->count(symbols[i - 1], symbols[i], static_cast<std::uint32_t>(words_.size() - 1));
}

std::optional<PairCounts::Pair> PairCounts::take_best() {
  for (const auto key : std::exchange(unqueued_, {})) queue_.emplace(tallies_.at(key).count, ~key);
  while (!queue_.empty()) {
    const auto queued = queue_.top().first;
    const auto key = ~queue_.top().second;
    queue_.pop();
    const auto count = tallies_.at(key).count;
    if (count <= 0) continue;
    if (count == queued) return Pair{static_cast<std::int64_t>(key >> 32), static_cast<std::uint32_t>(key), count};
    queue_.emplace(count, ~key);
  }
  return std::nullopt;
}

void PairCounts::merge(const Pair& pair, std::int64_t merged) {
  for (const auto index : std::exchange(tallies_.at(key_of(pair.left, pair.right)).words, {})) {
    const std::span word(symbols_.data() + words_[index].begin, words_[index].size);
    std::size_t size = 0;
    for (std::size_t i = 0; i < word.size(); ++i) {
      if (i + 1 == word.size() || word[i] != pair.left || word[i + 1] != pair.right) {
        word[size++] = word[i];
        continue;
      }
      if (size > 0) {
        discount(word[size - 1], pair.left, index);
        count(word[size - 1], merged, index);
      }
      if (++i + 1 < word.size()) {
        discount(pair.right, word[i + 1], index);
        count(merged, word[i + 1], index);
      }
      word[size++] = static_cast<std::int32_t>(merged);
    }
    words_[index].size = size;
  }
}

}  // namespace tokengraft
