#include "init/matching_pursuit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/interrupt.h"
#include "tokengraft/core/progress.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kBatch = 256;
constexpr std::int64_t kShortlist = 96;
/// Up to this many values in all atoms, every step searches them all.
constexpr std::int64_t kSmallDictionary = 1 << 20;
constexpr std::int64_t kMostStepsPerSearch = 16;
/// A residual this much shorter than its target is rounding, and so is an atom's part outside those chosen.
constexpr float kTolerance = 1e-3F;

float dot(const float* a, const float* b, std::int64_t size) {
  std::array<float, 32> sums{};  // Apart, so that the compiler may use vector lanes.
  std::int64_t i = 0;
  for (; i + std::ssize(sums) <= size; i += std::ssize(sums)) {
    for (std::int64_t lane = 0; lane < std::ssize(sums); ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::inner_product(a + i, a + size, b + i, std::accumulate(sums.begin(), sums.end(), 0.0F));
}

void subtract(float* from, float scale, const float* values, std::int64_t size) {
  for (std::int64_t i = 0; i < size; ++i) from[i] -= scale * values[i];
}

/// One target's progress. The atoms chosen are kept as Q R, by Gram-Schmidt.
class Pursuit {
 public:
  /// `atoms` have length 1 or 0. `residual` starts as the target.
  Pursuit(const float* atoms, float* residual, std::int64_t width)
      : atoms_(atoms),
        residual_(residual),
        width_(width),
        floor_(kTolerance * std::sqrt(dot(residual, residual, width))) {}

  /// Takes `steps` steps, given the residual's product with every atom.
  void advance(std::span<const float> products, std::int64_t steps) {
    auto candidates = shortlist(products, steps == 1 ? 1 : kShortlist);
    for (; steps > 0 && !candidates.empty() && std::sqrt(dot(residual_, residual_, width_)) > floor_; --steps) {
      for (auto& [score, id] : candidates) score = std::abs(dot(atom(id), residual_, width_));
      const auto best = std::ranges::max_element(candidates);
      choose(best->second);
      candidates.erase(best);
    }
  }

  /// Solves R w = Q^T target. `lengths` are those that the atoms had.
  [[nodiscard]] Mixture weights(const float* lengths) const {
    std::vector<double> rest(along_.begin(), along_.end());
    Mixture mixture(chosen_.size());
    for (auto i = chosen_.size(); i-- > 0;) {
      const double weight = rest[i] / columns_[i][i];
      for (std::size_t j = 0; j < i; ++j) rest[j] -= weight * columns_[i][j];
      mixture[i] = {chosen_[i], static_cast<float>(weight / lengths[chosen_[i]])};
    }
    return mixture;
  }

 private:
  using Candidates = std::vector<std::pair<float, std::int64_t>>;

  [[nodiscard]] const float* atom(std::int64_t id) const { return atoms_ + id * width_; }

  static Candidates shortlist(std::span<const float> products, std::int64_t size) {
    Candidates best;  // A heap with the least on top.
    float least = 0;
    for (std::int64_t id = 0; id < std::ssize(products); ++id) {
      if (!(std::abs(products[id]) > least)) continue;
      best.emplace_back(std::abs(products[id]), id);
      std::ranges::push_heap(best, std::greater{});
      if (std::ssize(best) > size) {
        std::ranges::pop_heap(best, std::greater{});
        best.pop_back();
      }
      if (std::ssize(best) == size) least = best.front().first;
    }
    return best;
  }

  void choose(std::int64_t id) {
    std::vector<float> direction(atom(id), atom(id) + width_);
    std::vector<float> column;
    for (const auto& earlier : directions_) {
      column.push_back(dot(earlier.data(), direction.data(), width_));
      subtract(direction.data(), column.back(), earlier.data(), width_);
    }
    const auto length = column.emplace_back(std::sqrt(dot(direction.data(), direction.data(), width_)));
    if (length < kTolerance) return;
    for (auto& value : direction) value /= length;
    along_.push_back(dot(direction.data(), residual_, width_));
    subtract(residual_, along_.back(), direction.data(), width_);
    chosen_.push_back(id);
    directions_.push_back(std::move(direction));
    columns_.push_back(std::move(column));
  }

  const float* atoms_;
  float* residual_;
  std::int64_t width_;
  float floor_;
  std::vector<std::int64_t> chosen_;
  std::vector<std::vector<float>> directions_;  ///< Q
  std::vector<std::vector<float>> columns_;     ///< R
  std::vector<float> along_;                    ///< Q^T target
};

}  // namespace

std::vector<Mixture> matching_pursuit(const at::Tensor& targets, const at::Tensor& atoms, std::int64_t terms) {
  const auto width = atoms.size(1);
  const auto count = atoms.size(0);
  const auto lengths = atoms.norm(2, 1).clamp_min(1e-30).contiguous();
  const auto units = (atoms / lengths.unsqueeze(1)).contiguous();
  terms = std::min({terms, width, count});

  std::vector<Mixture> mixtures;
  auto products = at::empty({0}, at::kFloat);
  ProgressBar bar("fitting rows");
  for (const auto& batch : targets.split(kBatch)) {
    bar.update(static_cast<double>(mixtures.size()) / static_cast<double>(targets.size(0)));
    auto residuals = batch.clone(at::MemoryFormat::Contiguous);
    std::vector<Pursuit> pursuits;
    for (std::int64_t i = 0; i < batch.size(0); ++i)
      pursuits.emplace_back(units.const_data_ptr<float>(), residuals.mutable_data_ptr<float>() + i * width, width);
    for (std::int64_t done = 0, steps = 0; done < terms; done += steps) {
      check_interrupt();
      // The first steps change the residual most, so the searches start close together.
      steps =
          std::min(terms - done, atoms.numel() <= kSmallDictionary ? 1 : std::min(2 * done + 2, kMostStepsPerSearch));
      products.resize_({batch.size(0), count});
      at::mm_out(products, residuals, units.t());
      at::parallel_for(0, batch.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
        for (auto i = begin; i < end; ++i)
          pursuits[i].advance(std::span(products.const_data_ptr<float>() + i * count, count), steps);
      });
    }
    for (const auto& pursuit : pursuits) mixtures.push_back(pursuit.weights(lengths.const_data_ptr<float>()));
  }
  return mixtures;
}

}  // namespace tokengraft
