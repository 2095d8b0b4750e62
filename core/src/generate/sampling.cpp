#include "tokengraft/core/sampling.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

constexpr double kGreedyBelow = 0.01;

struct Candidate {
  float weight;
  std::int32_t id;
};

bool likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const auto& candidate : candidates) total += candidate.weight;
  return total;
}

void keep_top_k(std::vector<Candidate>& candidates, std::int64_t count) {
  if (count == 0 || count >= std::ssize(candidates)) return;
  std::partial_sort(candidates.begin(), candidates.begin() + count, candidates.end(), likelier);
  candidates.resize(count);
}

void keep_top_p(std::vector<Candidate>& candidates, double share) {
  if (share == 1) return;
  const double total = total_weight(candidates);
  // All that are below this floor together weigh less than what is cut, so they need no sorting.
  const double floor = total * (1 - share) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < std::min(floor, 1.0); });
  std::ranges::sort(candidates, likelier);
  std::size_t count = 0;
  for (double kept = 0; count < candidates.size() && kept < share * total; ++count) kept += candidates[count].weight;
  candidates.resize(count);
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options) : options_(options), generator_(options.seed) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail(ErrorKind::usage, "The temperature must be 0 or more, not ", options.temperature, ".");
  }
  if (options.top_k < 0) fail(ErrorKind::usage, "top-k must be 0, for all ids, or more, not ", options.top_k, ".");
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail(ErrorKind::usage, "top-p must be above 0 and at most 1, not ", options.top_p, ".");
  }
}

std::int64_t Sampler::draw(const at::Tensor& logits) {
  if (logits.dim() != 1 || logits.numel() == 0) fail(ErrorKind::usage, "Logits must be [V], not ", logits.sizes(), ".");
  auto scores = logits.detach().to(at::kCPU, at::kFloat).contiguous();
  if (!options_.barred_ids.empty())
    scores = scores.index_fill(0, at::tensor(options_.barred_ids), -std::numeric_limits<float>::infinity());
  const auto largest = scores.max().item<float>();
  if (!std::isfinite(largest)) {
    fail(ErrorKind::damaged, "The model's logits are not finite. 'tokengraft doctor MODEL' looks for the cause.");
  }
  if (options_.temperature < kGreedyBelow) {
    const std::span values(scores.const_data_ptr<float>(), scores.numel());
    return std::ranges::find(values, largest) - values.begin();
  }

  const auto weights = (scores - largest).div_(options_.temperature).exp_();
  std::vector<Candidate> candidates;
  candidates.reserve(weights.numel());
  for (const float weight : std::span(weights.const_data_ptr<float>(), weights.numel())) {
    candidates.push_back({weight, static_cast<std::int32_t>(candidates.size())});
  }
  keep_top_k(candidates, options_.top_k);
  keep_top_p(candidates, options_.top_p);
  // Not std::uniform_real_distribution, whose values differ between standard libraries.
  const double target = std::ldexp(static_cast<double>(generator_() >> 11), -53) * total_weight(candidates);
  double passed = 0;
  for (const auto& candidate : candidates) {
    passed += candidate.weight;
    if (passed > target) return candidate.id;
  }
  return std::ranges::min(candidates, likelier).id;
}

}  // namespace tokengraft
