#include "report/row_geometry.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/io/row_splice.h"

namespace tokengraft {
namespace {

at::Tensor centred(const LazyTensor& rows, const at::Tensor& mean) {
  auto values = rows.load().to(at::kFloat).sub_(mean.to(at::kFloat));
  return values.masked_fill_(~values.norm(2, 1, true).isfinite(), 0);
}

at::Tensor centred(const LazyTensor& table, const at::Tensor& mean, std::span<const std::int64_t> ids) {
  return centred(take_rows(table, {ids.begin(), ids.end()}), mean);
}

at::Tensor to_unit_rows(const at::Tensor& rows) { return rows.div_(rows.norm(2, 1, true).clamp_min(1e-30)); }

}  // namespace

at::Tensor project_rows(const LazyTensor& table, const at::Tensor& mean, std::span<const std::int64_t> ids) {
  auto rows = centred(table, mean, ids);
  rows -= rows.mean(0);
  // Orthogonal iteration: two directions need no [d, d] covariance.
  auto axes = at::randn({2, rows.size(1)}, at::detail::createCPUGenerator(0), at::kFloat);
  for (int round = 0; round < 30; ++round) {
    axes = to_unit_rows(axes.mm(rows.t()).mm(rows));
    axes[1].sub_(axes[0] * axes[0].dot(axes[1]));
  }
  return rows.mm(to_unit_rows(axes).t()).to(at::kDouble);
}

NearestRows nearest_rows(const LazyTensor& table, const at::Tensor& mean, std::span<const std::int64_t> queries,
                         std::int64_t count) {
  constexpr std::int64_t kBlock = 512;
  const auto rows = table.shape()[0];
  const auto directions = to_unit_rows(centred(table, mean, queries));
  const auto own_ids = at::tensor(at::ArrayRef(queries.data(), queries.size())).unsqueeze(1);
  NearestRows best{at::empty({std::ssize(queries), 0}, at::kLong), at::empty({std::ssize(queries), 0}, at::kFloat)};
  for (std::int64_t begin = 0; begin < rows; begin += kBlock) {
    const auto size = std::min(kBlock, rows - begin);
    const auto ids = at::arange(begin, begin + size, at::kLong).expand({std::ssize(queries), -1});
    const auto block = directions.mm(to_unit_rows(centred(table.rows(begin, size), mean)).t());
    const auto both = at::cat({best.cosines, block.masked_fill_(ids == own_ids, -2)}, 1);
    const auto [cosines, places] = both.topk(std::min({count, rows - 1, both.size(1)}), 1);
    best = {at::cat({best.ids, ids}, 1).gather(1, places), cosines};
  }
  return best;
}

}  // namespace tokengraft
