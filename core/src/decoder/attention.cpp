#include "decoder/attention.h"

#include <algorithm>
#include <array>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "decoder/cpu_kernels.h"
#include "decoder/panel_attention.h"
#include "decoder/panel_product.h"
#include "decoder/token_ops.h"

namespace tokengraft {
namespace {

/// Masked attention takes this many queries at a time, so that masks stay small and keys out of reach are skipped.
constexpr std::int64_t kQueryBlock = 256;

bool kernel_reads(const KeysValues& set) { return suits_kernels(set.keys) && suits_kernels(set.values); }

bool is_plain_data(const at::Tensor& x) { return !x.defined() || (suits_kernels(x) && !needs_gradient(x)); }

/// One query sees every key that it is given, so their order does not matter.
at::Tensor attend_one(const at::Tensor& query, const KeysValues& own, const KeysValues& shared, double scale) {
  const auto heads = query.size(1);
  const auto width = query.size(2);
  const auto group = heads / own.keys.size(1);
  auto result = at::empty({1, heads * width}, query.options());
  float* out = result.data_ptr<float>();
  at::parallel_for(0, heads, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto head = begin; head < end; ++head) {
      const auto rows = [&](const at::Tensor& x) {
        return kernels::Rows<const float>{x.const_data_ptr<float>() + head / group * x.stride(1), x.size(0), width,
                                          x.stride(0)};
      };
      std::array<kernels::HeadKeys, 2> sets{{{rows(own.keys), rows(own.values)}}};
      if (shared.keys.defined()) sets[1] = {rows(shared.keys), rows(shared.values)};
      kernels::attend(query.const_data_ptr<float>() + head * query.stride(1),
                      std::span(sets).first(shared.keys.defined() ? 2 : 1), static_cast<float>(scale),
                      out + head * width);
    }
  });
  return result;
}

/// LibTorch's fused attention on `documents` of one length. Without a mask it is causal.
at::Tensor fused(const at::Tensor& queries, const KeysValues& set, std::int64_t documents,
                 const std::optional<at::Tensor>& mask, double scale) {
  const auto by_head = [&](const at::Tensor& x) { return x.unflatten(0, {documents, -1}).transpose(1, 2); };
  return at::scaled_dot_product_attention(by_head(queries), by_head(set.keys), by_head(set.values), mask, 0.0,
                                          /*is_causal=*/!mask, scale,
                                          /*enable_gqa=*/queries.size(1) != set.keys.size(1))
      .transpose(1, 2)
      .reshape({queries.size(0), -1});
}

struct Reach {
  KeysValues set;
  at::Tensor mask;
};

/// The keys that `count` queries can see, where the last of those queries has `later` tokens after it.
Reach reach_of(const KeysValues& set, std::int64_t count, std::int64_t later, std::int64_t window) {
  const auto end = set.keys.size(0) - later;
  const auto begin = window > 0 ? std::max<std::int64_t>(end - count - window + 1, 0) : 0;
  const auto diagonal = end - count - begin;
  auto mask = at::ones({count, end - begin}, set.keys.options().dtype(at::kBool)).tril_(diagonal);
  if (window > 0) mask.triu_(diagonal - window + 1);
  return {{set.keys.slice(0, begin, end), set.values.slice(0, begin, end)}, mask};
}

at::Tensor joined(const std::vector<at::Tensor>& parts) { return parts.size() == 1 ? parts.front() : at::cat(parts); }

bool is_plain_causal(std::int64_t length, const KeysValues& shared, const LayerConfig& layer) {
  return !shared.keys.defined() && (layer.window == 0 || length <= layer.window);
}

at::Tensor attend_document(const at::Tensor& queries, const KeysValues& own, const KeysValues& shared,
                           const LayerConfig& layer) {
  auto later = queries.size(0);
  if (own.keys.size(0) == later && is_plain_causal(later, shared, layer)) {
    return fused(queries, own, 1, std::nullopt, layer.attention_scale);
  }
  std::vector<at::Tensor> results;
  for (const auto& block : queries.split(kQueryBlock)) {
    later -= block.size(0);
    auto reach = reach_of(own, block.size(0), later, layer.window);
    if (shared.keys.defined()) {
      const auto more = reach_of(shared, block.size(0), later, 0);
      reach = {{at::cat({more.set.keys, reach.set.keys}), at::cat({more.set.values, reach.set.values})},
               at::cat({more.mask, reach.mask}, 1)};
    }
    results.push_back(fused(block, reach.set, 1, reach.mask, layer.attention_scale));
  }
  return joined(results);
}

std::vector<KeysValues> split_documents(const KeysValues& set, at::IntArrayRef lengths) {
  std::vector<KeysValues> parts(lengths.size());
  if (!set.keys.defined()) return parts;
  const auto keys = set.keys.split_with_sizes(lengths);
  const auto values = set.values.split_with_sizes(lengths);
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = {keys[i], values[i]};
  return parts;
}

}  // namespace

at::Tensor attend(const at::Tensor& queries, const KeysValues& own, const KeysValues& shared,
                  std::span<const std::int64_t> lengths, const LayerConfig& layer) {
  if (queries.size(0) == 1 &&
      std::ranges::all_of(std::array{queries, own.keys, own.values, shared.keys, shared.values}, is_plain_data)) {
    return attend_one(queries, own, shared, layer.attention_scale);
  }
  if (!shared.keys.defined() && kernels::suits_panels()) {
    if (suits_kernels(queries) && kernel_reads(own)) return attend_by_panels(queries, own, lengths, layer);
    if (is_cpu_bf16(queries) && queries.size(0) == own.keys.size(0)) {  // A cache is too long to widen at each step.
      const KeysValues wide{own.keys.to(at::kFloat), own.values.to(at::kFloat)};
      return attend(queries.to(at::kFloat), wide, shared, lengths, layer).to(at::kBFloat16);
    }
  }
  if (lengths.size() == 1) return attend_document(queries, own, shared, layer);
  if (std::ranges::count(lengths, lengths[0]) == std::ssize(lengths) && is_plain_causal(lengths[0], shared, layer)) {
    return fused(queries, own, std::ssize(lengths), std::nullopt, layer.attention_scale);
  }
  const at::IntArrayRef sizes(lengths.data(), lengths.size());
  const auto own_parts = split_documents(own, sizes);
  const auto shared_parts = split_documents(shared, sizes);
  auto results = queries.split_with_sizes(sizes);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = attend_document(results[i], own_parts[i], shared_parts[i], layer);
  }
  return joined(results);
}

}  // namespace tokengraft
