#include "ops/cache_plan.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"

namespace tokengraft {
namespace {

/// So many scores of each head cost a GPU less than another call would.
constexpr std::int64_t kFreePadding = 1 << 15;

}  // namespace

AttentionInput joined_documents(std::span<const AttentionInput> documents) {
  std::vector<at::Tensor> queries;
  std::vector<at::Tensor> keys;
  std::vector<at::Tensor> values;
  for (const auto& document : documents) {
    queries.push_back(document.queries);
    for (const auto* set : {&document.shared, &document.own}) {
      if (!set->keys.defined()) continue;
      keys.push_back(set->keys);
      values.push_back(set->values);
    }
  }
  return {at::cat(queries), {at::cat(keys), at::cat(values)}, {}, documents.front().sinks};
}

std::vector<CachePlan::Lengths> CachePlan::lengths_of(std::span<const AttentionInput> documents) {
  std::vector<Lengths> lengths;
  for (const auto& document : documents) {
    const auto shared = document.shared.keys.defined() ? document.shared.keys.size(0) : 0;
    lengths.push_back({document.queries.size(0), shared, shared + document.own.keys.size(0)});
  }
  return lengths;
}

void CachePlan::lay_out(Group& group, std::span<const Lengths> lengths, std::int64_t window, at::Device device) {
  std::vector<std::int64_t> table;
  Lengths most{};
  Lengths before{};
  for (const auto document : group.documents) {
    const auto [queries, shared, keys] = lengths[document];
    table.insert(table.end(), {before.queries, before.keys, queries - 1, shared, keys - 1});
    before = {before.queries + queries, 0, before.keys + keys};
    most = {std::max(most.queries, queries), 0, std::max(most.keys, keys)};
  }
  const auto columns = detail::upload(table, device).view({std::ssize(group.documents), -1, 1, 1}).unbind(1);
  const auto &first_query = columns[0], &first_key = columns[1];
  const auto &last_query = columns[2], &shared = columns[3], &last_key = columns[4];
  const auto query = at::arange(most.queries, shared.options()).unsqueeze(1).minimum(last_query);
  const auto key = at::arange(most.keys, shared.options());
  group.query_rows = (first_query + query).squeeze(2);
  group.key_rows = (first_key + key.minimum(last_key)).squeeze(1);
  // In each set of keys, the last belongs to the last query.
  const auto as_of_last_query = key + (last_query - query);
  auto own = (key >= shared) & (as_of_last_query <= last_key);
  if (window > 0) own = own & (as_of_last_query > last_key - window);
  group.mask = own | (as_of_last_query < shared);
}

const std::vector<CachePlan::Group>& CachePlan::groups(std::span<const AttentionInput> documents, std::int64_t window,
                                                       std::int64_t most_queries) {
  const auto lengths = lengths_of(documents);
  auto& groups = groups_[{lengths, window}];
  if (!groups.empty()) return groups;
  std::vector<std::size_t> order(lengths.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return std::pair(lengths[i].queries, lengths[i].keys); });
  for (auto next = order.begin(); next != order.end();) {
    auto& group = groups.emplace_back();
    const auto queries = lengths[*next].queries;
    for (std::int64_t scores = 0, keys = 0; next != order.end(); group.documents.push_back(*next++)) {
      scores += lengths[*next].queries * lengths[*next].keys;
      keys = std::max(keys, lengths[*next].keys);
      const auto padded = (std::ssize(group.documents) + 1) * queries * keys;
      if (!group.documents.empty() && (queries > most_queries || padded > 2 * scores + kFreePadding)) break;
    }
    std::ranges::sort(group.documents);
    if (group.documents.size() > 1) lay_out(group, lengths, window, documents.front().queries.device());
  }
  return groups;
}

const at::Tensor& CachePlan::starts(std::span<const AttentionInput> documents) {
  const auto lengths = lengths_of(documents);
  auto& starts = starts_[lengths];
  if (starts.defined()) return starts;
  std::vector<std::int64_t> sums;
  for (const auto count : {&Lengths::queries, &Lengths::keys}) {
    sums.push_back(0);
    for (const auto& each : lengths) sums.push_back(sums.back() + each.*count);
  }
  return starts = detail::upload(sums, documents.front().queries.device()).to(at::kInt).view({2, -1});
}

}  // namespace tokengraft
