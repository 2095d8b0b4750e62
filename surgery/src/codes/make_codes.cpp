#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include "tokengraft/core/notice.h"
#include "tokengraft/core/progress.h"
#include "tokengraft/io/matrix_file.h"
#include "tokengraft/io/row_blocks.h"
#include "tokengraft/surgery/add_tokens.h"

#include "codes/code_tokens.h"
#include "codes/k_means.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMostClusters = std::int64_t{1} << 16;
constexpr double kNoError = 1e-12;

/// The vectors as `k_means` wants them: vector i is `points[places[i]] / scale + mean`.
struct ShuffledVectors {
  at::Tensor points;
  at::Tensor places;
  at::Tensor mean;
  double scale = 1;
  double variance = 0;  ///< The sum of the points' squared lengths.
};

[[noreturn]] void refuse_rows(const at::Tensor& rows, std::int64_t begin) {
  const auto bad = rows.isfinite().all(1).logical_not().nonzero()[0].item<std::int64_t>();
  fail(ErrorKind::damaged, "Vector ", begin + bad,
       ", counted from 0, holds NaN, infinity or a number too large for f32, so it can have no code.");
}

ShuffledVectors shuffle_vectors(const RowSource& vectors, const at::Generator& generator) {
  const auto width = vectors.width;
  ShuffledVectors shuffled{at::empty({vectors.rows, width}, at::kFloat),
                           at::randperm(vectors.rows, generator, at::kLong)};
  float* const points = shuffled.points.data_ptr<float>();
  const auto* const places = shuffled.places.const_data_ptr<std::int64_t>();
  std::vector<double> sums(width);
  double* const mean = sums.data();
  float largest = 0;
  for_each_row_block(vectors, at::kFloat, [&](std::int64_t begin, const at::Tensor& block) {
    const auto rows = block.contiguous();
    const auto [least, most] = at::aminmax(rows);
    if (!std::isfinite(least.item<float>()) || !std::isfinite(most.item<float>())) refuse_rows(rows, begin);
    largest = std::max({largest, -least.item<float>(), most.item<float>()});
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      const float* const x = rows.const_data_ptr<float>() + row * width;
      std::copy_n(x, width, points + places[begin + row] * width);
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) mean[i] += x[i];
    }
  });
  for (auto& sum : sums) sum /= static_cast<double>(vectors.rows);
  const double scale = largest > 0 ? std::ldexp(1.0, -std::ilogb(largest)) : 1;
  double variance = 0;
  for (std::int64_t row = 0; row < vectors.rows; ++row) {
    float* const x = points + row * width;
#pragma omp simd reduction(+ : variance) simdlen(8)
    for (std::int64_t i = 0; i < width; ++i) {
      const double value = (x[i] - mean[i]) * scale;
      x[i] = static_cast<float>(value);
      variance += value * value;
    }
  }
  shuffled.mean = at::tensor(sums);
  shuffled.scale = scale;
  shuffled.variance = variance;
  return shuffled;
}

/// For each row, how many equal ones come before it.
at::Tensor count_earlier_twins(const at::Tensor& codes) {
  const auto levels = codes.size(1);
  const auto row = [&, data = codes.const_data_ptr<std::int64_t>()](std::int64_t item) {
    return std::span(data + item * levels, levels);
  };
  std::vector<std::int64_t> order(codes.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, row);
  std::vector<std::int64_t> twins(order.size());
  for (std::size_t i = 1; i < order.size(); ++i) {
    if (std::ranges::equal(row(order[i]), row(order[i - 1]))) twins[order[i]] = twins[order[i - 1]] + 1;
  }
  return at::tensor(twins);
}

at::Tensor with_collisions_numbered(const at::Tensor& codes, std::int64_t size) {
  const auto twins = count_earlier_twins(codes);
  const auto most = twins.max().item<std::int64_t>() + 1;
  if (most > size) {
    warn(concat(most, " vectors, such as number ", twins.argmax().item<std::int64_t>(),
                ", are alike at every level, so the level that numbers them needs as many tokens. Remove duplicates, "
                "or raise `levels` or `size`."));
  }
  return most == 1 ? codes : at::cat({codes, twins.unsqueeze(1)}, 1);
}

Codes quantize_residuals(const RowSource& vectors, const CodeOptions& options) {
  if (options.levels < 1 || options.levels > kMostCodeLevels)
    fail(ErrorKind::usage, "`levels` must be from 1 to ", kMostCodeLevels, ", not ", options.levels, ".");
  if (options.size < 2 || options.size > kMostClusters)
    fail(ErrorKind::usage, "`size` must be from 2 to ", kMostClusters, ", not ", options.size, ".");
  const at::NoGradGuard no_grad;
  ProgressBar bar("clustering");
  // LibTorch's generator takes only 32 bits of its seed.
  const auto generator = at::detail::createCPUGenerator(std::mt19937_64(options.seed)());
  const auto shuffled = shuffle_vectors(vectors, generator);
  Codes made;
  std::vector<at::Tensor> columns;
  for (std::int64_t level = 0; level < options.levels; ++level) {
    const auto centroids = k_means(shuffled.points, options.size, generator, [&](double share) {
      bar.update((static_cast<double>(level) + share) / static_cast<double>(options.levels));
    });
    const auto nearest = subtract_nearest(shuffled.points, centroids);
    const auto is_used = nearest.places.bincount() > 0;
    columns.push_back((is_used.cumsum(0) - 1).index_select(0, nearest.places.index_select(0, shuffled.places)));
    const auto used = centroids.index_select(0, is_used.nonzero().flatten()).to(at::kDouble) / shuffled.scale;
    made.centroids.push_back((level == 0 ? used + shuffled.mean : used).to(at::kFloat));
    made.errors.push_back(shuffled.variance > 0 ? nearest.error / shuffled.variance : 0);
  }
  if (options.levels > 1 && made.errors.front() < kNoError) {
    notify(concat("The first level has a cluster for each distinct vector, ", made.centroids.front().size(0),
                  " in all, so the later levels add nothing. With a lower `size`, like items share tokens."));
  }
  made.codes = with_collisions_numbered(at::stack(columns, 1), options.size);
  return made;
}

}  // namespace

Codes make_codes(const at::Tensor& vectors, const CodeOptions& options) {
  if (vectors.dim() != 2 || vectors.numel() == 0 || !vectors.is_floating_point()) {
    fail(ErrorKind::usage, "The vectors must be a matrix of floating-point numbers, not quantised or packed ones, but ",
         "have shape ", vectors.sizes(), " and type ", vectors.scalar_type(), ".");
  }
  return quantize_residuals(RowSource::of(vectors), options);
}

Codes make_codes(const std::filesystem::path& vectors, const CodeOptions& options) {
  const auto matrix = open_matrix(vectors);
  auto made = quantize_residuals(matrix.values.row_source(), options);
  made.sources = matrix.sources;
  return made;
}

}  // namespace tokengraft
