#include "plan/add/vector_rows.h"

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "tokengraft/core/statistics.h"

namespace tokengraft {
namespace {

/// The root mean square distance of a row from `mean`.
double spread_of(const RowSource& table, const at::Tensor& mean) {
  const auto step = std::max<std::int64_t>(1, (1 << 19) / table.width);
  double sum = 0;
  for (std::int64_t begin = 0; begin < table.rows; begin += step)
    sum += (table.read(begin, std::min(step, table.rows - begin)).to(at::kFloat) - mean)
               .square()
               .sum(at::kDouble)
               .item<double>();
  return std::sqrt(sum / static_cast<double>(table.rows));
}

/// A narrower matrix is turned into the table's space at random, which keeps every distance. A wider one first loses
/// the directions in which it varies least.
at::Tensor fitted_to(const RowSource& table, const at::Tensor& vectors, std::uint64_t seed) {
  if (vectors.size(1) == table.width) return vectors;
  auto centred = vectors - vectors.mean(0);
  if (vectors.size(1) > table.width) {
    const auto directions =
        std::get<1>(at::linalg_eigh(centred.t().mm(centred).to(at::kDouble)));  // By rising variance.
    centred = centred.mm(directions.slice(1, -table.width).to(at::kFloat));
  }
  const auto noise = at::randn({table.width, centred.size(1)}, at::detail::createCPUGenerator(seed), at::kFloat);
  const auto turned = centred.mm(std::get<0>(at::linalg_qr(noise)).t());
  const auto mean = mean_row(table).to(at::kFloat);
  const auto spread = turned.square().sum(1).mean().sqrt().item<double>();
  return mean + turned * (spread > 0 ? spread_of(table, mean) / spread : 0);
}

class VectorRows final : public RowInitializer {
 public:
  VectorRows(const at::Tensor& vectors, std::map<std::int64_t, std::int64_t> row_of, std::uint64_t seed,
             std::shared_ptr<const RowInitializer> otherwise)
      : vectors_(vectors.detach().to(at::kCPU, at::kFloat, false, /*copy=*/true)),
        row_of_(std::move(row_of)),
        seed_(seed),
        otherwise_(std::move(otherwise)) {}

  [[nodiscard]] RowSource make_rows(const RowRequest& request) const override {
    auto others = otherwise_->make_rows(request);
    if (request.role != TableRole::input) return others;
    auto rows = others.read(0, others.rows).to(at::kFloat).clone(at::MemoryFormat::Contiguous);
    std::vector<std::int64_t> places;
    std::vector<std::int64_t> sources;
    for (std::int64_t i = 0; i < std::ssize(request.ids); ++i) {
      if (!row_of_.contains(request.ids[i])) continue;
      places.push_back(i);
      sources.push_back(row_of_.at(request.ids[i]));
    }
    rows.index_copy_(0, at::tensor(places),
                     fitted_to(request.old_rows, vectors_, seed_).index_select(0, at::tensor(sources)));
    return RowSource::of(rows);
  }

 private:
  at::Tensor vectors_;
  std::map<std::int64_t, std::int64_t> row_of_;
  std::uint64_t seed_;
  std::shared_ptr<const RowInitializer> otherwise_;
};

}  // namespace

std::shared_ptr<const RowInitializer> vector_rows(const at::Tensor& vectors,
                                                  std::map<std::int64_t, std::int64_t> row_of, std::uint64_t seed,
                                                  std::shared_ptr<const RowInitializer> otherwise) {
  return row_of.empty() ? otherwise
                        : std::make_shared<VectorRows>(vectors, std::move(row_of), seed, std::move(otherwise));
}

}  // namespace tokengraft
