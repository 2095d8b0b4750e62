#include "choices/choice_trie.h"

#include <algorithm>
#include <numeric>

namespace tokengraft {

ChoiceTrie::ChoiceTrie(std::vector<Ids> lists) : lists_(std::move(lists)), order_(lists_.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, [&](std::size_t a, std::size_t b) { return lists_[a] < lists_[b]; });
  for (const auto& list : lists_) longest_ = std::max(longest_, std::ssize(list));
}

/// The lists that go on past `start`.
std::span<const std::size_t> ChoiceTrie::under(std::span<const std::int64_t> start) const {
  std::span<const std::size_t> lists(order_);
  for (std::size_t depth = 0; depth < start.size(); ++depth) {
    lists = std::ranges::equal_range(lists, start[depth], {}, [&](std::size_t i) { return lists_[i][depth]; });
    if (lists.empty() || lists_[lists.front()].size() == depth + 1) return {};
  }
  return lists;
}

ChoiceTrie::Ids ChoiceTrie::after(std::span<const std::int64_t> start) const {
  const auto next_of = [&](std::size_t i) { return lists_[i][start.size()]; };
  const auto lists = under(start);
  Ids ids;
  for (auto list = lists.begin(); list != lists.end();
       list = std::ranges::upper_bound(list, lists.end(), ids.back(), {}, next_of))
    ids.push_back(next_of(*list));
  return ids;
}

std::optional<std::size_t> ChoiceTrie::find(std::span<const std::int64_t> ids) const {
  for (const auto i : under(ids)) {
    if (lists_[i].size() == ids.size() + 1) return i;
  }
  return std::nullopt;
}

std::span<const std::int64_t> ChoiceTrie::common() const {
  const auto& first = lists_[order_.front()];
  return {first.begin(), std::ranges::mismatch(first, lists_[order_.back()]).in1};
}

}  // namespace tokengraft
