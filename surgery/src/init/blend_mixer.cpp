#include <algorithm>
#include <array>
#include <numeric>

#include "init/row_mixtures.h"

namespace tokengraft {
namespace {

using Weights = std::array<double, 4>;

/// Positive, so a new logit is a mean of old ones and never the largest. The spread is half the table's.
constexpr Weights kAmongOldRows = {0.25, 0.25, 0.25, 0.25};
/// They and their squares both sum to 1, so new rows have the table's mean and covariance.
constexpr Weights kLikeOldRows = {0.5, 0.5, 0.5, -0.5};
/// Parts two tokens that draw the same rows, as some do when the table is small.
constexpr double kJitter = 0.2;

/// SplitMix64, which unlike the standard distributions gives the same numbers with every compiler.
class Draws {
 public:
  Draws(std::uint64_t seed, std::int64_t id) : state_(seed) { state_ = next() + static_cast<std::uint64_t>(id); }

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(end)); }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  std::uint64_t next() {
    auto bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state_;
};

Mixture blend(const Weights& weights, std::int64_t rows, Draws draws) {
  Weights jitter{};
  std::ranges::generate(jitter, [&] { return kJitter * draws.fraction(); });
  const auto mean_jitter = std::reduce(jitter.begin(), jitter.end()) / std::ssize(jitter);
  Mixture mixture;
  while (mixture.size() < weights.size()) {
    const auto id = draws.below(rows);
    if (rows >= std::ssize(weights) && std::ranges::count(mixture, id, &Term::id) > 0) continue;
    mixture.push_back({id, static_cast<float>(weights[mixture.size()] + jitter[mixture.size()] - mean_jitter)});
  }
  return mixture;
}

}  // namespace

Mixer blend_mixer(std::uint64_t seed, std::optional<std::vector<std::int64_t>> ids) {
  // The draws ignore the request's stream, so that a head and its bias blend the same tokens.
  return [seed, ids = std::move(ids)](const RowRequest& request) {
    const auto& weights = request.predicts() || request.role == TableRole::other ? kAmongOldRows : kLikeOldRows;
    std::vector<Mixture> mixtures;
    for (const auto id : request.ids) {
      const bool wanted = !ids || std::ranges::binary_search(*ids, id);
      mixtures.push_back(wanted ? blend(weights, request.old_rows.rows, Draws(seed, id)) : Mixture{});
    }
    return mixtures;
  };
}

}  // namespace tokengraft
