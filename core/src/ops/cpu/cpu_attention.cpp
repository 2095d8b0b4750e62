#include "ops/cpu/cpu_attention.h"

#include <algorithm>
#include <array>

#include <ATen/Parallel.h>

#include "ops/cpu/cpu_kernels.h"
#include "ops/cpu/panel_attention.h"
#include "ops/cpu/panel_product.h"
#include "ops/cpu/token_kernels.h"

namespace tokengraft {
namespace {

/// One query sees every key that it is given, so their order does not matter.
at::Tensor attend_one(const AttentionInput& input, const AttentionConfig& config) {
  const auto& query = input.queries;
  const auto& own = input.own;
  const auto& shared = input.shared;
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
                      std::span(sets).first(shared.keys.defined() ? 2 : 1), scoring_of(config, input.sinks, head),
                      out + head * width);
    }
  });
  return result;
}

}  // namespace

std::optional<at::Tensor> cpu_attend(const AttentionInput& input, const AttentionConfig& config,
                                     std::span<const std::int64_t> lengths, Ops ops) {
  const auto& [queries, own, shared, sinks] = input;
  const std::array tensors{queries, own.keys, own.values, shared.keys, shared.values};
  const bool readable =
      std::ranges::all_of(tensors, [&](const auto& x) { return !x.defined() || suits_kernels(ops, x); });
  if (readable && queries.size(0) == 1 && std::ranges::none_of(tensors, needs_gradient))
    return attend_one(input, config);
  if (shared.keys.defined() || !kernels::suits_panels()) return std::nullopt;
  if (readable) return attend_by_panels(input, lengths, config);
  // A cache is too long to widen at each step.
  if (!widens_for_kernels(ops, queries) || queries.size(0) != own.keys.size(0)) return std::nullopt;
  return attend_by_panels({queries.to(at::kFloat), {own.keys.to(at::kFloat), own.values.to(at::kFloat)}, {}, sinks},
                          lengths, config)
      .to(at::kBFloat16);
}

}  // namespace tokengraft
