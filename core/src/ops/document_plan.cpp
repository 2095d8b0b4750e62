#include "ops/document_plan.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"

namespace tokengraft {

void DocumentPlan::group_documents() {
  if (!groups_.empty()) return;
  if (std::ranges::count(lengths_, lengths_.front()) == std::ssize(lengths_)) {
    groups_.push_back({std::ssize(lengths_), lengths_.front()});
    return;
  }
  std::vector<std::int64_t> starts(lengths_.size());
  std::exclusive_scan(lengths_.begin(), lengths_.end(), starts.begin(), std::int64_t{0});
  std::vector<std::size_t> longest_first(lengths_.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](std::size_t i) { return lengths_[i]; });

  std::vector<std::int64_t> places(starts.back() + lengths_.back());
  std::int64_t placed = 0;
  for (auto next = longest_first.begin(); next != longest_first.end();) {
    Group group{.length = lengths_[*next]};
    std::vector<std::int64_t> rows;
    for (; next != longest_first.end() && 2 * lengths_[*next] > group.length; ++next, ++group.documents) {
      for (std::int64_t i = 0; i < group.length; ++i, ++placed) {
        rows.push_back(starts[*next] + std::min(i, lengths_[*next] - 1));
        if (i < lengths_[*next]) places[rows.back()] = placed;
      }
    }
    group.rows = detail::upload(rows, device_);
    groups_.push_back(std::move(group));
  }
  places_ = detail::upload(places, device_);
}

const std::vector<DocumentPlan::Group>& DocumentPlan::groups() {
  group_documents();
  return groups_;
}

at::Tensor DocumentPlan::unbatched(const std::vector<at::Tensor>& results) const {
  std::vector<at::Tensor> rows;
  for (const auto& result : results) rows.push_back(result.transpose(1, 2).flatten(0, 1));
  return places_.defined() ? (rows.size() == 1 ? rows.front() : at::cat(rows)).index_select(0, places_) : rows.front();
}

const at::Tensor& DocumentPlan::depths() {
  if (depths_.defined()) return depths_;
  std::vector<std::int64_t> depths;
  for (const auto length : lengths_)
    std::ranges::copy(std::views::iota(std::int64_t{0}, length), std::back_inserter(depths));
  return depths_ = detail::upload(depths, device_).unsqueeze(1);
}

const at::Tensor& DocumentPlan::starts() {
  if (starts_.defined()) return starts_;
  std::vector<std::int64_t> starts = {0};
  std::inclusive_scan(lengths_.begin(), lengths_.end(), std::back_inserter(starts));
  return starts_ = detail::upload(starts, device_).to(at::kInt);
}

const at::Tensor& DocumentPlan::mask(std::int64_t queries, std::int64_t keys, std::int64_t window) {
  auto& mask = masks_[{queries, keys, window}];
  if (mask.defined()) return mask;
  mask = at::ones({queries, keys}, at::dtype(at::kBool).device(device_)).tril_(keys - queries);
  if (window > 0) mask.triu_(keys - queries - window + 1);
  return mask;
}

}  // namespace tokengraft
