#include "ops/attention.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "ops/cpu/cpu_attention.h"

namespace tokengraft {
namespace {

/// Masked attention takes this many queries at a time, so that masks stay small and keys out of reach are skipped.
constexpr std::int64_t kQueryBlock = 256;

/// In what follows, tensors are [documents, heads, tokens, head_dim].
constexpr std::int64_t kTokenAxis = 2;

at::Tensor joined(const std::vector<at::Tensor>& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts.front() : at::cat(parts, axis);
}

/// Without a mask it is causal.
at::Tensor weigh_values(const at::Tensor& queries, const KeysValues& set, const at::Tensor& mask,
                        const AttentionConfig& config) {
  return at::scaled_dot_product_attention(queries, set.keys, set.values,
                                          mask.defined() ? std::optional(mask) : std::nullopt, 0.0,
                                          /*is_causal=*/!mask.defined() && queries.size(kTokenAxis) > 1, config.scale,
                                          /*enable_gqa=*/config.heads != config.kv_heads);
}

struct Reach {
  KeysValues set;
  at::Tensor mask;
};

/// The keys that `count` queries can see, where the last of those queries has `later` tokens after it.
Reach reach_of(const KeysValues& set, std::int64_t count, std::int64_t later, std::int64_t window,
               AttentionPlan& plan) {
  const auto end = set.keys.size(kTokenAxis) - later;
  const auto begin = window > 0 ? std::max<std::int64_t>(end - count - window + 1, 0) : 0;
  return {{set.keys.slice(kTokenAxis, begin, end), set.values.slice(kTokenAxis, begin, end)},
          plan.mask(count, end - begin, window)};
}

at::Tensor attend_batch(const AttentionInput& batch, const AttentionConfig& config, AttentionPlan& plan) {
  auto later = batch.queries.size(kTokenAxis);
  const auto keys = batch.own.keys.size(kTokenAxis);
  if (!batch.shared.keys.defined() && (later == 1 || later == keys) && (config.window == 0 || keys <= config.window))
    return weigh_values(batch.queries, batch.own, {}, config);

  std::vector<at::Tensor> results;
  for (const auto& block : batch.queries.split(kQueryBlock, kTokenAxis)) {
    const auto count = block.size(kTokenAxis);
    later -= count;
    auto reach = reach_of(batch.own, count, later, config.window, plan);
    if (batch.shared.keys.defined()) {
      const auto more = reach_of(batch.shared, count, later, 0, plan);
      reach = {{at::cat({more.set.keys, reach.set.keys}, kTokenAxis),
                at::cat({more.set.values, reach.set.values}, kTokenAxis)},
               at::cat({more.mask, reach.mask}, 1)};
    }
    results.push_back(weigh_values(block, reach.set, reach.mask, config));
  }
  return joined(results, kTokenAxis);
}

at::Tensor plain_attend(const AttentionInput& input, const AttentionConfig& config, AttentionPlan& plan) {
  std::vector<at::Tensor> results;
  for (const auto& group : plan.groups()) {
    const auto batched = [&](const at::Tensor& x) {
      if (!x.defined()) return x;
      return (group.rows.defined() ? x.index_select(0, group.rows) : x)
          .unflatten(0, {group.documents, -1})
          .transpose(1, 2);
    };
    const AttentionInput batch{batched(input.queries),
                               {batched(input.own.keys), batched(input.own.values)},
                               {batched(input.shared.keys), batched(input.shared.values)}};
    results.push_back(attend_batch(batch, config, plan).transpose(1, 2).reshape({group.documents * group.length, -1}));
  }
  return plan.places().defined() ? joined(results, 0).index_select(0, plan.places()) : results.front();
}

}  // namespace

at::Tensor attend(const AttentionInput& input, const AttentionConfig& config, AttentionPlan& plan, Ops ops) {
  if (auto tuned = cpu_attend(input, config, plan.lengths(), ops)) return std::move(*tuned);
  return plain_attend(input, config, plan);
}

}  // namespace tokengraft
