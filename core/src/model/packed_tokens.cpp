#include <numeric>

#include <ATen/ATen.h>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/error.h"

namespace tokengraft {

PackedTokens PackedTokens::of(std::span<const std::int64_t> ids, std::int64_t first_position) {
  const auto count = std::ssize(ids);
  return {at::tensor(at::IntArrayRef(ids.data(), ids.size()), at::kLong),
          at::arange(first_position, first_position + count, at::kLong),
          {count}};
}

PackedTokens PackedTokens::pack(const std::vector<std::vector<std::int64_t>>& documents) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> lengths;
  for (const auto& document : documents) {
    ids.insert(ids.end(), document.begin(), document.end());
    for (std::int64_t position = 0; position < std::ssize(document); ++position) positions.push_back(position);
    lengths.push_back(std::ssize(document));
  }
  return {at::tensor(ids, at::kLong), at::tensor(positions, at::kLong), std::move(lengths)};
}

PackedTokens PackedTokens::document(std::size_t index, std::size_t count) const {
  if (index + count > lengths.size()) fail(ErrorKind::usage, "There are only ", lengths.size(), " documents.");
  const auto own = std::span(lengths).subspan(index, count);
  const auto first = std::reduce(lengths.data(), own.data());
  const auto size = std::reduce(own.begin(), own.end());
  PackedTokens some{ids.narrow(0, first, size), positions.narrow(0, first, size), {own.begin(), own.end()}};
  if (!parts.empty()) some.parts.assign(parts.begin() + first, parts.begin() + first + size);
  return some;
}

}  // namespace tokengraft
