#include "adapters/table_lora.h"

#include <ATen/ATen.h>

#include "tokengraft/core/detail/matmul.h"
#include "tokengraft/core/error.h"

namespace tokengraft {

LoraFactors initial_table_factors(const Projection& base, const Lora& lora, at::ScalarType dtype,
                                  at::Generator& generator) {
  if (lora.bias) fail(ErrorKind::unsupported, "LoRA on a table takes no bias, as in PEFT.");
  const auto options = at::device(base.weight.device()).dtype(dtype);
  return {base, at::zeros({lora.rank, base.weight.outputs()}, options),
          at::empty({base.weight.inputs(), lora.rank}, at::kFloat).normal_(0, 1, generator).to(options), lora.scale(),
          LoraKind::table};
}

TableHook table_lora_hook(const LoraFactors& factors, at::ScalarType computed,
                          const std::shared_ptr<const DoraGains>& gains) {
  return [=](const FrozenTable&, const at::Tensor& ids) {
    const auto low = factors.a.index_select(1, ids).t() * factors.scale;
    const auto rows = factors.base.weight.rows(ids) + detail::chosen_linear(low.contiguous(), factors.b);
    return (gains ? rows * gains->of(factors.magnitude, factors.a, factors.b) : rows).to(computed);
  };
}

}  // namespace tokengraft
