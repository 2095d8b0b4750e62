#include "ops/cpu/panel_attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/with_backward.h"

#include "ops/cpu/lanes.h"
#include "ops/cpu/panel_product.h"
#include "ops/cpu/token_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

using detail::Tensors;
using kernels::load;
using kernels::Matrix;
using kernels::panel_product;
using kernels::Rows;
using kernels::store;

/// Queries whose weights exist at one time.
constexpr std::int64_t kBlock = 64;

/// A run of queries, and all the keys that they see.
struct Block {
  std::int64_t query;
  std::int64_t queries;
  std::int64_t key;
  std::int64_t keys;
  std::int64_t own_key;  ///< The first query's, counted from `key`.
};

struct Plan {
  std::vector<Block> blocks;
  std::vector<std::size_t> starts = {0};  ///< Document i has blocks [starts[i], starts[i + 1]).
  std::int64_t window;
  bool causal;
  at::Tensor relative_bias;                ///< To add to the products, before their scale.
  std::vector<kernels::Scoring> scorings;  ///< By head.

  Plan(const AttentionInput& input, std::span<const std::int64_t> lengths, const AttentionConfig& config)
      : window(config.window > 0 ? config.window : std::numeric_limits<std::int32_t>::max()), causal(config.causal) {
    if (input.relative_bias.defined()) relative_bias = input.relative_bias / config.scale;
    const auto earlier = input.own.keys.size(0) - input.queries.size(0);
    for (std::int64_t head = 0; head < config.heads; ++head) scorings.push_back(scoring_of(config, input.sinks, head));
    std::int64_t first = 0;
    for (const auto length : lengths) {
      for (auto query = first; query < first + length; query += kBlock) {
        const auto queries = std::min(kBlock, first + length - query);
        const auto key = std::max(first, earlier + query - window + 1);
        const auto end = causal ? earlier + query + queries : std::min(first + length, query + queries + window - 1);
        blocks.push_back({query, queries, key, end - key, earlier + query - key});
      }
      first += length;
      starts.push_back(blocks.size());
    }
  }
};

/// [T, heads, head_dim], as one matrix for each of `query_heads`.
class Heads {
 public:
  Heads(const at::Tensor& x, std::int64_t query_heads)
      : first_{x.data_ptr<float>(), x.size(0), x.size(2), x.stride(0)},
        step_(x.stride(1)),
        group_(query_heads / x.size(1)) {}

  [[nodiscard]] Rows<float> rows(std::int64_t head, std::int64_t token, std::int64_t count) const {
    return {first_[token] + head / group_ * step_, count, first_.width, first_.stride};
  }
  [[nodiscard]] Rows<float> at_queries(std::int64_t head, const Block& b) const {
    return rows(head, b.query, b.queries);
  }
  [[nodiscard]] Rows<float> at_keys(std::int64_t head, const Block& b) const { return rows(head, b.key, b.keys); }

 private:
  Rows<float> first_;
  std::int64_t step_;
  std::int64_t group_;
};

/// keys queries^T in `space`. A query is a lane, so its softmax needs no sum across lanes. Rows have room for whole
/// vectors, and lie an odd number of cache lines apart.
Rows<float> dots(const Rows<float>& keys, const Rows<float>& queries, std::vector<float>& space) {
  const auto strips = at::divup(queries.count, kernels::kStripColumns);
  const auto stride = (strips | 1) * kernels::kStripColumns;
  space.resize(std::max<std::size_t>(space.size(), keys.count * stride));
  panel_product(Matrix::of(keys), Matrix::of(queries).transposed(),
                {space.data(), keys.count, strips * kernels::kStripColumns, stride});
  return {space.data(), keys.count, queries.count, stride};
}

void add_product(const Matrix& x, const Matrix& factor, const Rows<float>& out) {
  panel_product(x, factor, out, kernels::Addend::of(out));
}

void add_relative_bias(const Rows<float>& products, const at::Tensor& table, std::int64_t head, const Block& block) {
  const auto reach = table.size(1) / 2;
  const float* bias = table.const_data_ptr<float>() + head * table.size(1) + reach;
  for (std::int64_t key = 0; key < products.count; ++key) {
    for (std::int64_t query = 0; query < products.width; ++query)
      products[key][query] += bias[std::clamp(key - block.own_key - query, -reach, reach)];
  }
}

/// Adds up `term(key)` in runs, so that a large first term does not swallow thousands of small ones.
template <class Vector, class Term>
TOKENGRAFT_INLINE Vector sum_over_keys(std::int64_t begin, std::int64_t end, const Term& term) {
  constexpr std::int64_t kRun = 128;
  Vector total = {};
  for (auto first = begin; first < end; first += kRun) {
    Vector run = {};
    for (auto key = first; key < std::min(first + kRun, end); ++key) run += term(key);
    total += run;
  }
  return total;
}

/// Turns the products of one vector of queries into their weights. The first has key `own`, and each sees the keys
/// from `back` before its own to `ahead` after it.
template <class Vector>
TOKENGRAFT_INLINE void softmax_down(const Rows<float> scores, std::int64_t own, std::int64_t back, std::int64_t ahead,
                                    const kernels::Scoring scoring) {
  constexpr auto kCount = kernels::kLanesOf<Vector>;
  const Vector unseen = Vector{} - std::numeric_limits<float>::infinity();
  const auto begin = std::max<std::int64_t>(own - back, 0);
  const auto end = std::min(own + kCount + ahead, scores.count);
  // A key's place among those that a query sees. One before them wraps round.
  typename kernels::LanesOf<Vector>::Unsigned place = {};
  for (int lane = 0; lane < kCount; ++lane) place[lane] = lane;
  place = static_cast<std::uint32_t>(begin - own + back) - place;
  Vector highest = unseen;
  for (auto key = begin; key < end; ++key, place += 1) {
    auto score = load<Vector>(scores[key]);
    if (scoring.cap > 0) score = kernels::hyperbolic_tangent(score * (scoring.scale / scoring.cap));
    score = place > static_cast<std::uint32_t>(back + ahead) ? unseen : score;
    store(scores[key], score);
    highest = kernels::larger(highest, score);
  }
  const float scale = scoring.cap > 0 ? scoring.cap : scoring.scale;
  const auto total = sum_over_keys<Vector>(begin, end, [&](std::int64_t key) TOKENGRAFT_INLINE_LAMBDA {
    const Vector term = kernels::softmax_term((load<Vector>(scores[key]) - highest) * scale);
    store(scores[key], term);
    return term;
  });
  const Vector inverse = 1.0F / (total + kernels::softmax_term(scoring.sink - highest * scale));
  for (std::int64_t key = 0; key < scores.count; ++key)
    store(scores[key], key >= begin && key < end ? load<Vector>(scores[key]) * inverse : Vector{});
}

/// [keys, queries]
Rows<float> weights_of(const Heads& queries, const Heads& keys, const Plan& plan, std::int64_t head, const Block& block,
                       std::vector<float>& space) {
  const auto weights = dots(keys.at_keys(head, block), queries.at_queries(head, block), space);
  if (plan.relative_bias.defined()) add_relative_bias(weights, plan.relative_bias, head, block);
  const auto reach = std::min(plan.window, block.keys) - 1;
  kernels::run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t query = 0; query < weights.width; query += kernels::kLanesOf<Vector>) {
      softmax_down<Vector>({weights.data + query, weights.count, 0, weights.stride}, block.own_key + query, reach,
                           plan.causal ? 0 : reach, plan.scorings[head]);
    }
  });
  return weights;
}

/// Turns the weights' gradient g into the scores': scale w (g - w . g).
void through_softmax(const Rows<float>& weights, float scale, const Rows<float>& gradient) {
  kernels::run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    const auto w = weights;
    const auto g = gradient;
    for (std::int64_t i = 0; i < w.width; i += kernels::kLanesOf<Vector>) {
      const auto mean = sum_over_keys<Vector>(0, w.count, [&](std::int64_t key) TOKENGRAFT_INLINE_LAMBDA {
        return load<Vector>(w[key] + i) * load<Vector>(g[key] + i);
      });
      for (std::int64_t key = 0; key < w.count; ++key)
        store(g[key] + i, scale * load<Vector>(w[key] + i) * (load<Vector>(g[key] + i) - mean));
    }
  });
}

/// Multiplies the gradient by the cap's slope, 1 - tanh^2.
void through_cap(const Rows<float>& products, const kernels::Scoring& scoring, const Rows<float>& gradient) {
  kernels::run_with_vectors([&]<class Vector>() TOKENGRAFT_INLINE_LAMBDA {
    for (std::int64_t key = 0; key < products.count; ++key) {
      for (std::int64_t i = 0; i < products.width; i += kernels::kLanesOf<Vector>) {
        const auto capped =
            kernels::hyperbolic_tangent(load<Vector>(products[key] + i) * (scoring.scale / scoring.cap));
        store(gradient[key] + i, load<Vector>(gradient[key] + i) * (1.0F - capped * capped));
      }
    }
  });
}

/// Tasks differ in size, so each thread takes the next one. `run(task, space)` gets three buffers of the thread's own.
template <class Run>
void share_tasks(std::int64_t count, const Run& run) {
  std::atomic<std::int64_t> next = 0;
  at::parallel_for(0, count, 1, [&](std::int64_t, std::int64_t) {
    std::array<std::vector<float>, 3> space;
    for (auto task = next++; task < count; task = next++) run(task, space);
  });
}

at::Tensor forward(const Tensors& inputs, const Plan& plan) {
  const auto heads = inputs[0].size(1);
  auto result = at::empty({inputs[0].size(0), heads * inputs[0].size(2)}, at::kFloat);
  const Heads q(inputs[0], heads), k(inputs[1], heads), v(inputs[2], heads), out(result.view_as(inputs[0]), heads);
  share_tasks(heads * std::ssize(plan.blocks), [&](std::int64_t task, auto& space) {
    const auto head = task % heads;
    const auto& block = plan.blocks[task / heads];
    const auto weights = weights_of(q, k, plan, head, block, space[0]);
    panel_product(Matrix::of(weights).transposed(), Matrix::of(v.at_keys(head, block)), out.at_queries(head, block));
  });
  return result;
}

/// Each head of the queries gets key and value gradients of its own, so that no two threads add to one.
Tensors backward(const at::Tensor& gradient, const Tensors& inputs, const Plan& plan) {
  const auto heads = inputs[0].size(1);
  const auto dense = gradient.contiguous().view_as(inputs[0]);
  const std::array by_head{inputs[1].size(0), heads, inputs[1].size(2)};
  Tensors results{at::empty_like(dense), at::zeros(by_head, at::kFloat), at::zeros(by_head, at::kFloat)};
  const Heads q(inputs[0], heads), k(inputs[1], heads), v(inputs[2], heads), g(dense, heads);
  const Heads dq(results[0], heads), dk(results[1], heads), dv(results[2], heads);
  share_tasks(heads * (std::ssize(plan.starts) - 1), [&](std::int64_t task, auto& space) {
    const auto head = task % heads;
    for (auto i = plan.starts[task / heads]; i < plan.starts[task / heads + 1]; ++i) {
      const auto& block = plan.blocks[i];
      const auto weights = weights_of(q, k, plan, head, block, space[0]);
      const auto scores = dots(v.at_keys(head, block), g.at_queries(head, block), space[1]);
      const auto& scoring = plan.scorings[head];
      through_softmax(weights, scoring.scale, scores);
      if (scoring.cap > 0)
        through_cap(dots(k.at_keys(head, block), q.at_queries(head, block), space[2]), scoring, scores);
      panel_product(Matrix::of(scores).transposed(), Matrix::of(k.at_keys(head, block)), dq.at_queries(head, block));
      add_product(Matrix::of(scores), Matrix::of(q.at_queries(head, block)), dk.at_keys(head, block));
      add_product(Matrix::of(weights), Matrix::of(g.at_queries(head, block)), dv.at_keys(head, block));
    }
  });
  for (const int i : {1, 2}) results[i] = results[i].unflatten(1, {inputs[i].size(1), -1}).sum(2);
  return results;
}

}  // namespace

kernels::Scoring scoring_of(const AttentionConfig& config, const at::Tensor& sinks, std::int64_t head) {
  kernels::Scoring scoring{static_cast<float>(config.scale), static_cast<float>(config.score_cap)};
  if (sinks.defined()) scoring.sink = sinks.const_data_ptr<float>()[head];
  return scoring;
}

at::Tensor attend_by_panels(const AttentionInput& input, std::span<const std::int64_t> lengths,
                            const AttentionConfig& config) {
  const auto& queries = input.queries;
  const auto& own = input.own;
  const Plan plan(input, lengths, config);
  const Tensors inputs{queries, own.keys, own.values};
  Tensors kept{queries.detach(), own.keys.detach(), own.values.detach()};
  // As a view, the values would keep alive the unrotated queries and keys beside them.
  if (needs_gradient(own.values) && !own.values.is_alias_of(queries)) kept[2] = kept[2].contiguous();
  return detail::with_backward(
      forward(kept, plan), inputs, kept,
      [plan](const at::Tensor& gradient, const Tensors& saved) { return backward(gradient, saved, plan); });
}

}  // namespace tokengraft
