#pragma once

#include <cstdint>
#include <optional>
#include <queue>
#include <span>
#include <unordered_map>
#include <vector>

namespace tokengraft {

/// The state of BPE training: words as symbols, and how often each two symbols are neighbours.
class PairCounts {
 public:
  struct Pair {
    std::int64_t left = 0;
    std::int64_t right = 0;
    std::int64_t count = 0;
  };

  /// Add every word before the first `take_best`.
  void add_word(std::span<const std::int64_t> symbols, std::int64_t count);

  /// The most frequent pair that has not been taken yet; of equals, that with the lowest symbols.
  std::optional<Pair> take_best();

  /// Writes `merged`, which is in no word yet, in place of the pair.
  void merge(const Pair& pair, std::int64_t merged);

 private:
  using Key = std::uint64_t;
  struct Word {
    std::size_t begin = 0;  ///< In `symbols_`.
    std::size_t size = 0;
    std::int64_t count = 0;
  };
  struct Tally {
    std::int64_t count = 0;
    std::vector<std::uint32_t> words;  ///< All that hold the pair, and some that once did.
  };

  void count(std::int64_t left, std::int64_t right, std::uint32_t word);
  void discount(std::int64_t left, std::int64_t right, std::uint32_t word);

  std::vector<std::int32_t> symbols_;
  std::vector<Word> words_;
  std::unordered_map<Key, Tally> tallies_;
  std::vector<Key> unqueued_;
  /// Counts with their keys' complements. A queued pair's count can only fall, so it is checked when it comes up.
  std::priority_queue<std::pair<std::int64_t, Key>> queue_;
};

}  // namespace tokengraft
