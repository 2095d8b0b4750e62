#include "tokengraft/io/row_splice.h"

#include <numeric>

namespace tokengraft {

LazyTensor take_rows(const LazyTensor& table, const std::vector<std::int64_t>& ids) {
  Bytes bytes;
  for (std::size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    for (end = begin + 1; end < ids.size() && ids[end] == ids[end - 1] + 1;) ++end;
    bytes.append(table.rows(ids[begin], static_cast<std::int64_t>(end - begin)).bytes());
  }
  return {table.dtype(), {std::ssize(ids), table.shape()[1]}, std::move(bytes)};
}

LazyTensor replace_rows(const LazyTensor& table, const std::vector<std::int64_t>& ids, const LazyTensor& values) {
  const auto rows = table.shape()[0];
  auto both = table.bytes();
  both.append(values.to(table.dtype()).bytes());
  std::vector<std::int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) order.at(ids[i]) = rows + i;
  return take_rows({table.dtype(), {rows + std::ssize(ids), table.shape()[1]}, std::move(both)}, order);
}

}  // namespace tokengraft
