#include "tokengraft/surgery/statistics.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <omp.h>

#include "tokengraft/core/error.h"

#include "statistics/cholesky.h"

namespace tokengraft {
namespace {

/// Rows less the table's first row, a block at a time. Sums of these lose nothing to a mean far from zero, and are
/// exactly zero where there is no spread.
class ShiftedRows {
 public:
  ShiftedRows(const RowSource& table, at::ScalarType type, std::int64_t block_elements) : table_(table) {
    if (table.rows < 1 || table.width < 1) fail(ErrorKind::usage, "An empty table has no mean.");
    const auto first = table.read(0, 1);
    const auto work_type = first.scalar_type() == at::kDouble ? at::kDouble : type;
    origin_ = first.to(work_type, false, true).squeeze(0);
    block_ = at::empty({std::min(table.rows, std::max<std::int64_t>(block_elements / table.width, 32)), table.width},
                       work_type);
  }

  [[nodiscard]] at::Tensor origin() const { return origin_.to(at::kDouble); }

  /// `visit` adds a block to its sums and returns one of them, which is finite unless a row is not.
  void for_each(const std::function<at::Tensor(const at::Tensor& block)>& visit) const {
    constexpr std::int64_t kBlocksInARead = 8;
    const auto step = block_.size(0);
    for (std::int64_t begin = 0; begin < table_.rows; begin += step * kBlocksInARead) {
      const auto rows = table_.read(begin, std::min(step * kBlocksInARead, table_.rows - begin));
      at::Tensor sum;
      for (const auto& part : rows.split(step))
        sum = visit(block_.narrow(0, 0, part.size(0)).copy_(part).sub_(origin_));
      if (!sum.isfinite().all().item<bool>()) refuse(rows, begin);
    }
  }

 private:
  [[noreturn]] static void refuse(const at::Tensor& rows, std::int64_t begin) {
    const auto bad = rows.isfinite().all(1).logical_not().nonzero();
    if (bad.numel() == 0) fail(ErrorKind::damaged, "The rows from ", begin, " on are too large to sum.");
    fail(ErrorKind::damaged, "Row ", begin + bad[0].item<std::int64_t>(),
         " holds NaN or infinity, so no new row can be fitted to the table.");
  }

  const RowSource& table_;
  at::Tensor origin_;
  at::Tensor block_;
};

constexpr std::int64_t kCachedElements = 1 << 18;
constexpr std::int64_t kProductElements = 1 << 20;

/// Keeps the calling thread's work on that thread. A pass over cached blocks gains little from a second one, whose
/// waiting would take a core from the file copy that runs beside an edit.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  ~OneThread() { omp_set_num_threads(threads_); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int threads_ = at::get_num_threads();
};

/// The generator takes 32 bits of its seed, so all 64, and the stream, are mixed into them (SplitMix64).
at::Generator generator_for(std::uint64_t seed, std::uint64_t stream) {
  auto mixed = seed + (stream + 1) * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return at::detail::createCPUGenerator(mixed ^ (mixed >> 31));
}

/// One pass: with D the shifted rows and u their mean, (E - m)^T z = D^T z - sum(z) u.
at::Tensor draw_by_mixing(const RowSource& table, std::int64_t count, const DrawOptions& options) {
  const auto generator = generator_for(options.seed, 0);
  std::optional<OneThread> alone;
  if (count <= 64) alone.emplace();
  const ShiftedRows shifted(table, at::kFloat, alone ? kCachedElements : kProductElements);
  auto sums = at::zeros({count + 1, table.width}, at::kDouble);
  auto weight_sums = at::zeros({count + 1, 1}, at::kDouble);
  shifted.for_each([&](const at::Tensor& block) {
    auto weights = at::empty({count + 1, block.size(0)}, block.options()).normal_(0, 1, generator);
    weights[count].fill_(1);  // The same product then sums the rows.
    weight_sums += weights.sum(1, true);
    return sums.add_(weights.mm(block))[count];
  });
  const auto rows = static_cast<double>(table.rows);
  const auto shift = sums[count] / rows;
  const auto noise = (sums - weight_sums * shift).narrow(0, 0, count);
  return shifted.origin() + shift + std::sqrt(options.epsilon / rows) * noise;
}

RowSource draw_by_covariance(const RowSource& table, std::int64_t count, const DrawOptions& options) {
  const auto moments = fit_moments(table);
  factor_covariance(moments.covariance.data_ptr<double>(), table.width);
  const auto factor = moments.covariance.to(at::kFloat);
  // Each group of rows has its own stream, so a row does not depend on how it is asked for.
  const auto read = [factor, mean = moments.mean, seed = options.seed, scale = std::sqrt(options.epsilon)](
                        std::int64_t begin, std::int64_t wanted) {
    constexpr std::int64_t kGroup = 256;
    std::vector<at::Tensor> groups = {at::empty({0, mean.size(0)}, at::kDouble)};
    for (auto group = begin / kGroup; group * kGroup < begin + wanted; ++group) {
      const auto noise = at::randn({kGroup, mean.size(0)}, generator_for(seed, group), at::kFloat);
      groups.push_back(mean.add(noise.mm(factor), scale));
    }
    return at::cat(groups).narrow(0, wanted == 0 ? 0 : begin % kGroup, wanted);
  };
  return {count, table.width, read};
}

}  // namespace

at::Tensor mean_row(const RowSource& table) {
  const OneThread alone;
  const ShiftedRows shifted(table, at::kDouble, kCachedElements / 2);
  auto sum = at::zeros({table.width}, at::kDouble);
  shifted.for_each([&](const at::Tensor& block) { return sum.add_(block.sum(0)); });
  return shifted.origin() + sum / table.rows;
}

Moments fit_moments(const RowSource& table) {
  constexpr std::int64_t kPanel = 256;
  const ShiftedRows shifted(table, at::kDouble, kProductElements);
  auto sum = at::zeros({table.width}, at::kDouble);
  auto products = at::zeros({table.width, table.width}, at::kDouble);
  shifted.for_each([&](const at::Tensor& block) {
    for (std::int64_t top = 0; top < table.width; top += kPanel) {  // The lower triangle is half the work.
      const auto end = top + kPanel;
      products.slice(0, top, end).slice(1, 0, end).addmm_(block.slice(1, top, end).t(), block.slice(1, 0, end));
    }
    return sum.add_(block.sum(0));
  });
  const auto shift = sum / table.rows;
  products.div_(table.rows).addr_(shift, shift, 1, -1).tril_();
  return {shifted.origin() + shift, products.add_(products.tril(-1).t())};
}

DrawMethod cheapest_method(std::int64_t rows, std::int64_t width, std::int64_t count) {
  // In f32 multiply-adds. A double's costs two, Eigen's about six, and a normal deviate about 150.
  const auto [v, d, n] = std::tuple<double, double, double>(rows, width, count);
  const double mixing = n * v * (d + 150);
  const double covariance = v * d * d + d * d * d + 2 * n * d * d;
  return mixing <= covariance ? DrawMethod::mix_rows : DrawMethod::covariance;
}

RowSource drawn_rows(const RowSource& table, std::int64_t count, const DrawOptions& options) {
  if (count < 0) fail(ErrorKind::usage, "Cannot draw ", count, " rows.");
  if (!std::isfinite(options.epsilon) || options.epsilon < 0)
    fail(ErrorKind::usage, "Epsilon must be 0 or more, not ", options.epsilon, ".");
  const at::NoGradGuard no_grad;
  const auto method =
      options.method == DrawMethod::cheapest ? cheapest_method(table.rows, table.width, count) : options.method;
  return method == DrawMethod::covariance ? draw_by_covariance(table, count, options)
                                          : RowSource::of(draw_by_mixing(table, count, options));
}

at::Tensor draw_rows(const RowSource& table, std::int64_t count, const DrawOptions& options) {
  return drawn_rows(table, count, options).read(0, count);
}

}  // namespace tokengraft
