#include "tokengraft/core/sampling.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/upload.h"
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

/// What `Sampler::draw` does after its check, for rows [n, V] whose largest score is 0, and their draws [n, 1].
at::Tensor plain_draw(const at::Tensor& scores, const at::Tensor& uniforms, const SamplingOptions& options) {
  auto weights = scores.div(options.temperature).exp_();
  const bool cuts = options.top_k > 0 && options.top_k < weights.size(1);
  at::Tensor ids;
  if (cuts || options.top_p < 1) std::tie(weights, ids) = weights.sort(/*stable=*/true, 1, /*descending=*/true);
  const auto passed = (cuts ? weights.narrow(1, 0, options.top_k) : weights).cumsum(1, at::kDouble);
  const auto last = at::searchsorted(passed, passed.narrow(1, -1, 1) * options.top_p);
  const auto chosen = at::searchsorted(passed, passed.gather(1, last) * uniforms, false, /*right=*/true).minimum(last);
  return ids.defined() ? ids.gather(1, chosen) : chosen;
}

}  // namespace

void fail_logits() {
  fail(ErrorKind::damaged, "The model's logits are not finite. 'tokengraft doctor MODEL' looks for the cause.");
}

Sampler::Sampler(const SamplingOptions& options) : options_(options), generator_(options.seed) {
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail(ErrorKind::usage, "The temperature must be 0 or more, not ", options.temperature, ".");
  }
  if (options.top_k < 0) fail(ErrorKind::usage, "top-k must be 0, for all ids, or more, not ", options.top_k, ".");
  if (!(options.top_p > 0 && options.top_p <= 1)) {
    fail(ErrorKind::usage, "top-p must be above 0 and at most 1, not ", options.top_p, ".");
  }
}

// Not std::uniform_real_distribution, whose values differ between standard libraries.
double Sampler::uniform() { return std::ldexp(static_cast<double>(generator_() >> 11), -53); }

std::vector<std::int64_t> Sampler::draw_each(std::span<Sampler* const> samplers, const at::Tensor& logits, Ops ops) {
  if (logits.dim() != 2 || logits.numel() == 0 || logits.size(0) != std::ssize(samplers))
    fail(ErrorKind::usage, "Logits must be [", samplers.size(), ", V], not ", logits.sizes(), ".");
  std::vector<std::int64_t> ids;
  if (ops == Ops::tuned && logits.is_cpu()) {
    for (auto* sampler : samplers) ids.push_back(sampler->draw(logits[std::ssize(ids)]));
    return ids;
  }
  const auto& options = samplers.front()->options_;
  auto scores = logits.detach().to(at::kFloat);
  if (!options.barred_ids.empty()) {
    scores = scores.index_fill(1, detail::upload(options.barred_ids, scores.device()),
                               -std::numeric_limits<float>::infinity());
  }
  auto [largest, chosen] = scores.max(1, /*keepdim=*/true);
  const auto finite = largest.isfinite();
  if (options.temperature >= kGreedyBelow) {
    std::vector<double> uniforms;
    for (auto* sampler : samplers) uniforms.push_back(sampler->uniform());
    chosen = plain_draw(at::where(finite, scores - largest, 0),
                        detail::upload(at::tensor(uniforms), scores.device()).unsqueeze(1), options);
  }
  const auto read = at::where(finite, chosen, -1).cpu();
  ids.assign(read.const_data_ptr<std::int64_t>(), read.const_data_ptr<std::int64_t>() + read.numel());
  if (std::ranges::min(ids) < 0) fail_logits();
  return ids;
}

std::int64_t Sampler::draw(const at::Tensor& logits) {
  if (logits.dim() != 1 || logits.numel() == 0) fail(ErrorKind::usage, "Logits must be [V], not ", logits.sizes(), ".");
  auto scores = logits.detach().to(at::kCPU, at::kFloat).contiguous();
  if (!options_.barred_ids.empty())
    scores = scores.index_fill(0, at::tensor(options_.barred_ids), -std::numeric_limits<float>::infinity());
  const auto largest = scores.max().item<float>();
  if (!std::isfinite(largest)) fail_logits();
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
  const double target = uniform() * total_weight(candidates);
  double passed = 0;
  for (const auto& candidate : candidates) {
    passed += candidate.weight;
    if (passed > target) return candidate.id;
  }
  return std::ranges::min(candidates, likelier).id;
}

}  // namespace tokengraft
