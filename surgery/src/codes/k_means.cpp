#include "codes/k_means.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/interrupt.h"

// Hartigan's method. A point at squared distance s from the mean of n others adds s n / (n + 1) to the error, and goes
// where that is least. Unlike Lloyd's, it is not held by its own pull on its cluster's mean, which in many dimensions
// outweighs most gains, and means move at once. So it gets further in a few passes than Lloyd's does in dozens.

namespace tokengraft {
namespace {

/// Clusters are fitted to so many points for each, and seeded from fewer. Both samples are at least those of 256.
constexpr std::int64_t kPointsOfCluster = 1024;
constexpr std::int64_t kSeedPointsOfCluster = 8;
constexpr std::int64_t kSeedTrials = 6;
constexpr int kMostPasses = 25;
/// A pass that takes off a smaller share of the error is the last. Over fewer points it is cheaper, and may take less.
constexpr double kLeastGain = 0.001;
constexpr double kManyPoints = 100'000;
constexpr std::int64_t kBlockRows = 1024;
constexpr std::int64_t kRowsOfTask = 32;
/// |x|^2 + |c|^2 - 2 x c is off by less than this share of |x|^2 where c is x.
constexpr float kRounding = 1e-5F;

float squared_length(const float* x, std::int64_t width) {
  float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (std::int64_t i = 0; i < width; ++i) sum += x[i] * x[i];
  return sum;
}

std::vector<float> squared_lengths(const at::Tensor& rows) {
  std::vector<float> lengths(rows.size(0));
  const auto width = rows.size(1);
  const float* const data = rows.const_data_ptr<float>();
  at::parallel_for(0, rows.size(0), 1024, [&](std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i) lengths[i] = squared_length(data + i * width, width);
  });
  return lengths;
}

/// The place of the first least value.
std::int64_t place_of_least(const float* values, std::int64_t count) {
  // Compilers do not vectorise the least of floats by themselves.
  using Lanes = float __attribute__((vector_size(16)));
  constexpr std::int64_t kLanes = 4;
  Lanes lanes = Lanes{} + values[0];
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Lanes next;
    std::memcpy(&next, values + i, sizeof next);
    lanes = next < lanes ? next : lanes;
  }
  float least = std::min({lanes[0], lanes[1], lanes[2], lanes[3]});
  for (; i < count; ++i) least = std::min(least, values[i]);
  return std::find(values, values + count - 1, least) - values;
}

/// For each block of points in turn: calls `choose(point, its products with the centroids)` on any thread, which may
/// write over those, and then `finish(begin, end)`, which may change the centroids.
template <class Choose, class Finish>
void for_each_product(const at::Tensor& points, const at::Tensor& centroids, const Choose& choose,
                      const Finish& finish) {
  const auto count = points.size(0);
  const auto size = centroids.size(0);
  // Equal blocks, as a last one of a single row would be summed in another order.
  const auto blocks = at::divup(count, std::clamp<std::int64_t>(count / 32, 16, kBlockRows));
  const auto products = at::empty({at::divup(count, blocks), size}, at::kFloat);
  float* const data = products.data_ptr<float>();
  for (std::int64_t block = 0; block < blocks; ++block) {
    check_interrupt();
    const auto begin = count * block / blocks;
    const auto end = count * (block + 1) / blocks;
    detail::matmul_into(products.narrow(0, 0, end - begin), points.slice(0, begin, end), centroids.t());
    at::parallel_for(begin, end, kRowsOfTask, [&](std::int64_t first, std::int64_t last) {
      for (auto point = first; point < last; ++point) choose(point, data + (point - begin) * size);
    });
    finish(begin, end);
  }
}

/// Greedy k-means++: each next seed is the best of a few points that are drawn by their squared distance to the seeds
/// so far. It stops early if every point is a seed, or equal to one.
std::vector<std::int64_t> choose_seeds(const at::Tensor& points, std::int64_t size, const at::Generator& generator) {
  const auto count = points.size(0);
  const auto lengths = squared_lengths(points);
  const auto columns = points.t().contiguous();
  const auto draws = at::rand({size, kSeedTrials}, generator, at::kDouble);
  const auto products = at::empty({kSeedTrials, count}, at::kFloat);
  std::vector<float> nearest(count, std::numeric_limits<float>::max());
  std::vector<double> running(count);
  std::vector<std::int64_t> trials(kSeedTrials);
  std::vector<std::int64_t> seeds;
  while (std::ssize(seeds) < size) {
    check_interrupt();
    std::inclusive_scan(nearest.begin(), nearest.end(), running.begin(), std::plus<double>(), 0.0);
    if (running.back() == 0) break;
    const double* draw = draws.const_data_ptr<double>() + seeds.size() * kSeedTrials;
    for (auto& trial : trials)
      trial = std::upper_bound(running.begin(), running.end() - 1, *draw++ * running.back()) - running.begin();
    detail::matmul_into(products, points.index_select(0, at::tensor(trials)), columns);
    std::vector<double> errors;
    float* row = products.data_ptr<float>();
    for (const auto trial : trials) {
      for (std::int64_t i = 0; i < count; ++i)
        row[i] = std::clamp(lengths[i] * (1 - kRounding) + lengths[trial] - 2 * row[i], 0.0F, nearest[i]);
      row[trial] = 0;
      errors.push_back(std::reduce(row, row + count, 0.0, std::plus<double>()));
      row += count;
    }
    const auto best = std::ranges::min_element(errors) - errors.begin();
    std::copy_n(products.const_data_ptr<float>() + best * count, count, nearest.begin());
    seeds.push_back(trials[best]);
  }
  return seeds;
}

/// Which seed a point joins first. In many dimensions the shortest seed is the nearest to every group of points that
/// has none of its own, and single moves never split such a cluster. In few dimensions an angle says too little.
enum class FirstHome : std::uint8_t { nearest, least_angle };

class Clusters {
 public:
  /// The means stay put until every point has a home, since those that moved first would be the shortest.
  Clusters(const at::Tensor& points, std::int64_t size, const std::vector<std::int64_t>& seeds, FirstHome first)
      : points_(points),
        data_(points.const_data_ptr<float>()),
        width_(points.size(1)),
        lengths_(squared_lengths(points)),
        homes_(points.size(0), kNoHome),
        wishes_(points.size(0)),
        costs_(points.size(0)),
        sums_(size * width_),
        counts_(size),
        changed_(size),
        means_(at::zeros({size, width_}, at::kFloat)),
        mean_lengths_(size),
        weights_(size) {
    for (std::int64_t cluster = 0; cluster < std::ssize(seeds); ++cluster) move(seeds[cluster], cluster);
    refresh_means();
    const auto choose = [&](std::int64_t point, float* products) {
      if (first == FirstHome::nearest) return wish(point, products);
      wishes_[point] = place_of_least(products, std::ssize(seeds));
    };
    const auto factor = first == FirstHome::nearest ? means_ : -means_ / means_.norm(2, 1, true).clamp_min(1e-20);
    for_each_product(points_, factor, choose, [&](std::int64_t begin, std::int64_t end) {
      for (auto point = begin; point < end; ++point) {
        if (homes_[point] == kNoHome) move(point, wishes_[point]);
      }
    });
    refresh_means();
  }

  /// Offers each point a better cluster. Returns whether that took a share of the error worth another pass.
  bool improve() {
    double gain = 0;
    const auto choose = [&](std::int64_t point, float* products) { wish(point, products); };
    for_each_product(points_, means_, choose, [&](std::int64_t begin, std::int64_t end) {
      for (auto point = begin; point < end; ++point) gain += grant(point);
      refresh_means();
    });
    const double least = kLeastGain * std::min(1.0, static_cast<double>(points_.size(0)) / kManyPoints);
    return gain > least * std::reduce(costs_.begin(), costs_.end(), 0.0, std::plus<double>());
  }

  /// How much the means take off the points' squared lengths.
  [[nodiscard]] double explained() const {
    return std::inner_product(counts_.begin(), counts_.end(), mean_lengths_.begin(), 0.0);
  }

  /// Of the clusters that have points.
  [[nodiscard]] at::Tensor means() const { return means_.index_select(0, at::tensor(counts_).nonzero().flatten()); }

 private:
  static constexpr std::int64_t kNoHome = -1;

  /// Finds the point's best cluster, by the means as they were before its block.
  void wish(std::int64_t point, float* products) {
    const auto size = std::ssize(counts_);
    const float length = lengths_[point] * (1 - kRounding);
    const float* const mean_lengths = mean_lengths_.data();
    const float* const weights = weights_.data();
    float* const costs = products;
#pragma omp simd
    for (std::int64_t k = 0; k < size; ++k) {
      const float distance = length + mean_lengths[k] - 2 * products[k];
      costs[k] = (distance > 0 ? distance : 0) * weights[k];
    }
    if (const auto home = homes_[point]; home != kNoHome) {
      const auto count = static_cast<float>(counts_[home]);
      costs[home] *= count > 1 ? (count + 1) / (count - 1) : 0;
    }
    wishes_[point] = place_of_least(costs, size);
    costs_[point] = costs[wishes_[point]];
  }

  /// Moves the point if that still gains, after the moves of others in its block. Returns the gain.
  double grant(std::int64_t point) {
    const auto home = homes_[point];
    const auto wished = wishes_[point];
    if (wished == home || counts_[home] == 1) return 0;
    const double gain = cost(point, home, -1) - cost(point, wished, 1);
    if (gain > 0) move(point, wished);
    return std::max(gain, 0.0);
  }

  /// What the point adds to the error of a cluster that it would join, with `change` 1, or leave, with -1.
  [[nodiscard]] double cost(std::int64_t point, std::int64_t cluster, int change) const {
    if (counts_[cluster] == 0) return 0;
    const auto count = static_cast<double>(counts_[cluster]);
    const float* const x = data_ + point * width_;
    const double* const sum = &sums_[cluster * width_];
    double total = 0;
#pragma omp simd reduction(+ : total) simdlen(8)
    for (std::int64_t i = 0; i < width_; ++i) total += (count * x[i] - sum[i]) * (count * x[i] - sum[i]);
    return total / (count * (count + change));
  }

  void move(std::int64_t point, std::int64_t cluster) {
    if (homes_[point] != kNoHome) add(point, homes_[point], -1);
    add(point, homes_[point] = cluster, 1);
  }

  void add(std::int64_t point, std::int64_t cluster, int sign) {
    const float* const x = data_ + point * width_;
    double* const sum = &sums_[cluster * width_];
    const auto factor = static_cast<float>(sign);
#pragma omp simd
    for (std::int64_t i = 0; i < width_; ++i) sum[i] += factor * x[i];
    counts_[cluster] += sign;
    changed_[cluster] = true;
  }

  void refresh_means() {
    float* const means = means_.data_ptr<float>();
    for (std::int64_t cluster = 0; cluster < std::ssize(counts_); ++cluster) {
      if (!changed_[cluster]) continue;
      changed_[cluster] = false;
      const auto count = static_cast<double>(counts_[cluster]);
      const double* const sum = &sums_[cluster * width_];
      float* const mean = means + cluster * width_;
      const double share = 1 / count;
#pragma omp simd
      for (std::int64_t i = 0; i < width_; ++i) mean[i] = static_cast<float>(sum[i] * share);
      mean_lengths_[cluster] = squared_length(mean, width_);
      weights_[cluster] = static_cast<float>(count / (count + 1));
    }
  }

  at::Tensor points_;
  const float* data_;
  std::int64_t width_;

  // For each point
  std::vector<float> lengths_;  ///< Squared.
  std::vector<std::int64_t> homes_;
  std::vector<std::int64_t> wishes_;
  std::vector<float> costs_;  ///< Of its wish.

  // For each cluster
  std::vector<double> sums_;
  std::vector<std::int64_t> counts_;
  std::vector<bool> changed_;  ///< Since the three below were computed.
  at::Tensor means_;
  std::vector<float> mean_lengths_;  ///< Squared.
  std::vector<float> weights_;       ///< n / (n + 1)
};

}  // namespace

at::Tensor k_means(const at::Tensor& points, std::int64_t size, const at::Generator& generator,
                   const std::function<void(double)>& on_progress) {
  size = std::min(size, points.size(0));
  const auto seeds =
      choose_seeds(points.slice(0, 0, kSeedPointsOfCluster * std::max<std::int64_t>(size, 256)), size, generator);
  const auto sample = points.slice(0, 0, kPointsOfCluster * std::max<std::int64_t>(size, 256));
  Clusters clusters(sample, size, seeds, FirstHome::nearest);
  if (Clusters other(sample, size, seeds, FirstHome::least_angle); other.explained() > clusters.explained())
    clusters = std::move(other);
  for (int pass = 1; clusters.improve() && pass < kMostPasses; ++pass) on_progress(pass / (pass + 3.0));
  return clusters.means();
}

NearestCentroids subtract_nearest(const at::Tensor& points, const at::Tensor& centroids) {
  const auto size = centroids.size(0);
  const auto width = centroids.size(1);
  const auto centroid_lengths = squared_lengths(centroids);
  const float* const lengths = centroid_lengths.data();
  const float* const rows = centroids.const_data_ptr<float>();
  float* const data = points.data_ptr<float>();
  const auto places = at::empty({points.size(0)}, at::kLong);
  auto* const place_of = places.data_ptr<std::int64_t>();
  std::vector<float> errors(points.size(0));
  const auto subtract = [&](std::int64_t point, float* products) {
#pragma omp simd
    for (std::int64_t k = 0; k < size; ++k) products[k] = lengths[k] - 2 * products[k];
    place_of[point] = place_of_least(products, size);
    const float* const centroid = rows + place_of[point] * width;
    float* const x = data + point * width;
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) x[i] -= centroid[i];
    errors[point] = squared_length(x, width);
  };
  for_each_product(points, centroids, subtract, [](std::int64_t, std::int64_t) {});
  return {places, std::reduce(errors.begin(), errors.end(), 0.0, std::plus<double>())};
}

}  // namespace tokengraft
