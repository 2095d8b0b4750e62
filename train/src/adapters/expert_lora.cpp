#include "adapters/expert_lora.h"

#include <ATen/ATen.h>

#include "adapters/lora_layer.h"

namespace tokengraft {

LoraFactors initial_expert_factors(const FrozenExperts& base, const Lora& lora, at::ScalarType dtype,
                                   at::Generator& generator) {
  const auto count = std::ssize(base.experts());
  const auto& first = *base.experts().front();
  std::vector<at::Tensor> each;
  while (std::ssize(each) < count)
    each.push_back(initial_factors(first.projections().front(), lora, dtype, generator).a);
  return {{.module = base.module()},
          at::stack(each),
          each.front().new_zeros({count, first.outputs(), lora.rank}),
          lora.scale(),
          LoraKind::experts};
}

ExpertsHook expert_lora_hook(const LoraFactors& factors) {
  return [factors](const FrozenExperts& base, const at::Tensor& input, at::IntArrayRef counts) {
    const auto a = factors.a.unbind();
    const auto b = factors.b.unbind();
    const auto parts = input.split_with_sizes(counts);
    std::vector<at::Tensor> updates;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] > 0) updates.push_back(low_rank_update(parts[i], a[i], b[i], factors.scale));
    }
    return base.forward(input, counts) + at::cat(updates);
  };
}

}  // namespace tokengraft
