#include "ops/cpu/cpu_attention.h"

#include <algorithm>
#include <array>

#include <ATen/Parallel.h>

#include "ops/cpu/cpu_kernels.h"
#include "ops/cpu/panel_attention.h"
#include "ops/cpu/panel_product.h"
#include "ops/cpu/token_kernels.h"
#include "ops/remade_step.h"

namespace tokengraft {
namespace {

/// One query sees every key that it is given, so their order does not matter.
template <class Element>
void attend_one(const AttentionInput& input, const float* query, std::int64_t head, const AttentionConfig& config,
                float* out) {
  const auto rows = [&](const at::Tensor& x) {
    const auto* first =
        static_cast<const Element*>(x.const_data_ptr()) + head / (config.heads / config.kv_heads) * x.stride(1);
    return kernels::Rows<const Element>{first, x.size(0), config.head_dim, x.stride(0)};
  };
  const auto& shared = input.shared;
  std::array<kernels::HeadKeys<Element>, 2> sets{{{rows(input.own.keys), rows(input.own.values)}}};
  if (shared.keys.defined()) sets[1] = {rows(shared.keys), rows(shared.values)};
  kernels::attend<Element>(query, std::span(sets).first(shared.keys.defined() ? 2 : 1),
                           scoring_of(config, input.sinks, head), out);
}

}  // namespace

std::optional<at::Tensor> cpu_attend_singly(std::span<const AttentionInput> inputs, const AttentionConfig& config,
                                            Ops ops) {
  const auto dtype = inputs.front().queries.scalar_type();
  std::vector<at::Tensor> queries;
  for (const auto& input : inputs) {
    for (const auto* x :
         {&input.queries, &input.own.keys, &input.own.values, &input.shared.keys, &input.shared.values}) {
      if (x->defined() &&
          (needs_gradient(*x) || x->stride(-1) != 1 || !(suits_kernels(ops, *x) || widens_for_kernels(ops, *x))))
        return std::nullopt;
    }
    if (input.queries.size(0) != 1) return std::nullopt;
    queries.push_back(input.queries);
  }
  const auto all = (queries.size() == 1 ? queries.front() : at::cat(queries)).to(at::kFloat).contiguous();
  auto result = at::empty({all.size(0), config.heads * config.head_dim}, at::kFloat);
  const float* const from = all.const_data_ptr<float>();
  float* const out = result.data_ptr<float>();
  const auto attend_head = dtype == at::kFloat ? &attend_one<float> : &attend_one<std::uint16_t>;
  at::parallel_for(0, all.size(0) * config.heads, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto task = begin; task < end; ++task)
      attend_head(inputs[task / config.heads], from + task * config.head_dim, task % config.heads, config,
                  out + task * config.head_dim);
  });
  return result.to(dtype);
}

std::optional<at::Tensor> cpu_attend(const AttentionInput& input, const AttentionConfig& config,
                                     std::span<const std::int64_t> lengths, Ops ops) {
  const auto& [queries, own, shared, sinks, relative_bias] = input;
  if (needs_gradient(sinks) || needs_gradient(relative_bias)) return std::nullopt;
  if (auto single = cpu_attend_singly({&input, 1}, config, ops)) return single;
  const bool readable = suits_kernels(ops, queries) && suits_kernels(ops, own.keys) && suits_kernels(ops, own.values);
  if (shared.keys.defined() || !kernels::suits_panels()) return std::nullopt;
  if (readable) return attend_by_panels(input, lengths, config);
  // A cache is too long to widen at each step.
  if (!widens_for_kernels(ops, queries) || queries.size(0) != own.keys.size(0)) return std::nullopt;
  return attend_by_panels(
             {queries.to(at::kFloat), {own.keys.to(at::kFloat), own.values.to(at::kFloat)}, {}, sinks, relative_bias},
             lengths, config)
      .to(at::kBFloat16);
}

}  // namespace tokengraft
