#include "ops/attention.h"

#include <algorithm>
#include <limits>

#include <ATen/ATen.h>

#include "ops/cache_plan.h"
#include "ops/cpu/cpu_attention.h"
#include "ops/gpu/gpu_attention.h"

namespace tokengraft {
namespace {

/// Masked attention takes this many queries at a time, so that masks stay small and keys out of reach are skipped.
constexpr std::int64_t kQueryBlock = 256;

/// In what follows, tensors are [documents, heads, tokens, head_dim].
constexpr std::int64_t kTokenAxis = 2;

at::Tensor for_each_head(const at::Tensor& x, const AttentionConfig& config) {
  const auto repeated = x.unsqueeze(2).expand({-1, -1, config.heads / config.kv_heads, -1, -1}).flatten(1, 2);
  // One head repeats as a view. For that, a GPU's kernel may give the last query the first one's mask: pytorch#191937.
  return repeated.stride(1) == 0 ? repeated.contiguous() : repeated;
}

/// With the scores in sight, for what the fused operator lacks. Each head has one sink, or one for each query.
at::Tensor weigh_values_openly(const at::Tensor& queries, const KeysValues& set, const at::Tensor& mask,
                               const at::Tensor& sinks, const AttentionConfig& config) {
  auto scores =
      queries.matmul(for_each_head(set.keys, config).mT()).to(at::promote_types(queries.scalar_type(), at::kFloat)) *
      config.scale;
  if (config.score_cap > 0) scores = (scores / config.score_cap).tanh() * config.score_cap;
  scores = scores.masked_fill(~mask, -std::numeric_limits<float>::infinity());
  if (sinks.defined())
    scores = at::cat({scores, sinks.view({config.heads, -1, 1}).expand({scores.size(0), -1, scores.size(2), 1})}, 3);
  return scores.softmax(3).narrow(3, 0, mask.size(-1)).to(queries.dtype()).matmul(for_each_head(set.values, config));
}

/// Without a mask it is causal.
at::Tensor weigh_values(const at::Tensor& queries, const KeysValues& set, const at::Tensor& mask,
                        const AttentionConfig& config) {
  // The only fused kernel that a GPU has for f32, a mask or very wide heads takes no grouped heads. Without it, all
  // scores are stored.
  const bool repeat =
      !queries.is_cpu() && (mask.defined() || queries.scalar_type() != at::kBFloat16 || config.head_dim > 256);
  const auto given = repeat ? KeysValues{for_each_head(set.keys, config), for_each_head(set.values, config)} : set;
  const CudnnAttentionGuard cudnn(queries, mask.defined());
  return at::scaled_dot_product_attention(queries, given.keys, given.values,
                                          mask.defined() ? std::optional(mask) : std::nullopt, 0.0,
                                          /*is_causal=*/!mask.defined() && queries.size(kTokenAxis) > 1, config.scale,
                                          /*enable_gqa=*/given.keys.size(1) != config.heads);
}

struct Reach {
  KeysValues set;
  at::Tensor mask;
};

/// The keys that `count` queries can see, where the last of those queries has `later` tokens after it.
Reach reach_of(const KeysValues& set, std::int64_t count, std::int64_t later, std::int64_t window, DocumentPlan& plan) {
  const auto end = set.keys.size(kTokenAxis) - later;
  const auto begin = window > 0 ? std::max<std::int64_t>(end - count - window + 1, 0) : 0;
  return {{set.keys.slice(kTokenAxis, begin, end), set.values.slice(kTokenAxis, begin, end)},
          plan.mask(count, end - begin, window)};
}

at::Tensor attend_batch(const AttentionInput& batch, const AttentionConfig& config, DocumentPlan& plan) {
  auto later = batch.queries.size(kTokenAxis);
  const auto keys = batch.own.keys.size(kTokenAxis);
  const bool openly = config.score_cap > 0 || config.sinks;
  if (!openly && !batch.shared.keys.defined() && (later == 1 || later == keys) &&
      (config.window == 0 || keys <= config.window))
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
    results.push_back(openly ? weigh_values_openly(block, reach.set, reach.mask, batch.sinks, config)
                             : weigh_values(block, reach.set, reach.mask, config));
  }
  return results.size() == 1 ? results.front() : at::cat(results, kTokenAxis);
}

/// `depths` are the tokens' places in their documents, [documents, 1, tokens, 1]. Padding repeats the last.
at::Tensor attend_both_ways(const AttentionInput& batch, const at::Tensor& depths, const AttentionConfig& config) {
  const auto places = at::arange(depths.size(kTokenAxis), depths.options());
  auto seen = depths.mT() == places;
  if (config.window > 0) seen = seen & ((places - depths).abs() < config.window);
  if (!batch.relative_bias.defined()) return weigh_values(batch.queries, batch.own, seen, config);
  const auto reach = batch.relative_bias.size(1) / 2;
  const auto entries = (places - places.unsqueeze(1)).clamp(-reach, reach) + reach;
  const auto bias = batch.relative_bias.index_select(1, entries.flatten()).unflatten(1, entries.sizes());
  // A GPU's kernel prepares its backward pass only if the queries, keys or values need a gradient: pytorch#148476.
  const bool only_bias = !bias.is_cpu() && bias.requires_grad() && !batch.queries.requires_grad();
  return weigh_values(only_bias ? batch.queries.detach().requires_grad_() : batch.queries, batch.own,
                      at::where(seen, bias.to(batch.queries.dtype()), -std::numeric_limits<float>::infinity()), config);
}

at::Tensor plain_attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan) {
  std::vector<at::Tensor> results;
  for (const auto& group : plan.groups()) {
    const AttentionInput batch{group.batched(input.queries),
                               {group.batched(input.own.keys), group.batched(input.own.values)},
                               {group.batched(input.shared.keys), group.batched(input.shared.values)},
                               input.sinks,
                               input.relative_bias};
    results.push_back(config.causal ? attend_batch(batch, config, plan)
                                    : attend_both_ways(batch, group.batched(plan.depths().unsqueeze(1)), config));
  }
  return plan.unbatched(results).flatten(1);
}

/// [documents, queries, heads * head_dim], with the group's padding.
at::Tensor attend_padded(const AttentionInput& joined, const CachePlan::Group& group, const AttentionConfig& config) {
  const auto padded = [](const at::Tensor& x, const at::Tensor& rows) {
    return x.index_select(0, rows.flatten()).unflatten(0, rows.sizes()).transpose(1, 2);
  };
  // The heads that share keys become one head with more queries, so that no key is repeated.
  const auto sharing = config.heads / config.kv_heads;
  const auto count = group.query_rows.size(1);
  auto ungrouped = config;
  ungrouped.heads = config.kv_heads;
  const auto queries = padded(joined.queries, group.query_rows).unflatten(1, {-1, sharing}).flatten(2, 3);
  const KeysValues set{padded(joined.own.keys, group.key_rows), padded(joined.own.values, group.key_rows)};
  const auto mask = group.mask.unsqueeze(1).expand({-1, sharing, -1, -1}).flatten(1, 2).unsqueeze(1);
  const auto sinks = config.sinks ? joined.sinks.unsqueeze(1).expand({-1, count}).contiguous() : at::Tensor();
  const auto mixed = config.score_cap > 0 || config.sinks ? weigh_values_openly(queries, set, mask, sinks, ungrouped)
                                                          : weigh_values(queries, set, mask, ungrouped);
  return mixed.unflatten(2, {sharing, count}).permute({0, 3, 1, 2, 4}).flatten(2);
}

at::Tensor attend_alone(const AttentionInput& document, const AttentionConfig& config, Ops ops) {
  DocumentPlan plan({document.queries.size(0)}, document.queries.device());
  return attend(document, config, plan, ops);
}

at::Tensor plain_attend_each(std::span<const AttentionInput> documents, const AttentionConfig& config, CachePlan& plan,
                             Ops ops) {
  std::vector<at::Tensor> results(documents.size());
  for (const auto& group : plan.groups(documents, config.window, kQueryBlock)) {
    std::vector<AttentionInput> members;
    for (const auto document : group.documents) members.push_back(documents[document]);
    if (members.size() == 1) {
      results[group.documents.front()] = attend_alone(members.front(), config, ops);
      continue;
    }
    const auto mixed = attend_padded(joined_documents(members), group, config);
    if (members.size() == documents.size() && mixed.size(1) == 1) return mixed.squeeze(1);
    for (std::int64_t i = 0; i < std::ssize(members); ++i)
      results[group.documents[i]] = mixed[i].narrow(0, 0, members[i].queries.size(0));
  }
  return at::cat(results);
}

}  // namespace

at::Tensor attend(const AttentionInput& input, const AttentionConfig& config, DocumentPlan& plan, Ops ops) {
  if (auto tuned = cpu_attend(input, config, plan.lengths(), ops)) return std::move(*tuned);
  if (auto tuned = gpu_attend(input, config, plan, ops)) return std::move(*tuned);
  return plain_attend(input, config, plan);
}

at::Tensor attend_each(std::span<const AttentionInput> documents, const AttentionConfig& config, CachePlan& plan,
                       Ops ops) {
  if (auto tuned = cpu_attend_singly(documents, config, ops)) return std::move(*tuned);
  if (suits_flash_attention(documents.front(), config, ops)) return flash_attend_each(documents, config, plan);
  if (shares_calls(documents.front().queries, ops)) return plain_attend_each(documents, config, plan, ops);
  std::vector<at::Tensor> results;
  for (const auto& document : documents) results.push_back(attend_alone(document, config, ops));
  return at::cat(results);
}

}  // namespace tokengraft
