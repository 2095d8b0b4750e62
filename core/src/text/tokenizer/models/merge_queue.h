#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

namespace tokengraft::tokenizing {

/// Gives out possible merges by rank, then by position. A heap of millions would miss the cache at every step, so for
/// a long word each rank waits in a list of its own, which is swept from left to right when its turn comes.
class MergeQueue {
 public:
  struct Entry {
    std::uint32_t rank;
    std::int32_t position;

    auto operator<=>(const Entry&) const = default;
  };

  MergeQueue(std::size_t word_length, std::size_t rank_count)
      : waiting_(word_length < kLongWord ? 0 : rank_count), next_rank_(word_length < kLongWord ? rank_count : 0) {}

  void push(Entry entry) {
    if (entry.rank < next_rank_) return overdue_.push(entry);
    waiting_[entry.rank].push_back(entry.position);
  }

  std::optional<Entry> pop() {
    while (sweep_.empty() && overdue_.empty() && next_rank_ < waiting_.size()) {
      sweep_ = std::move(waiting_[next_rank_++]);
      std::ranges::sort(sweep_, std::greater{});
    }
    if (!sweep_.empty()) {
      const Entry entry{static_cast<std::uint32_t>(next_rank_ - 1), sweep_.back()};
      if (overdue_.empty() || entry < overdue_.top()) {
        sweep_.pop_back();
        return entry;
      }
    }
    if (overdue_.empty()) return std::nullopt;
    const Entry entry = overdue_.top();
    overdue_.pop();
    return entry;
  }

 private:
  static constexpr std::size_t kLongWord = 1 << 15;

  std::vector<std::vector<std::int32_t>> waiting_;
  std::size_t next_rank_;
  std::vector<std::int32_t> sweep_;  ///< The positions left of the rank before `next_rank_`, the first at the back.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> overdue_;  ///< Came after their rank's turn.
};

}  // namespace tokengraft::tokenizing
