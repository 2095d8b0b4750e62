#pragma once

#include <ATen/core/Generator.h>

#include "tokengraft/train/adapter.h"

#include "adapters/dora.h"

// LoRA on a table. As in PEFT, it has no dropout.
namespace tokengraft {

/// PEFT's start: A is zero, and B is normal.
LoraFactors initial_table_factors(const Projection& base, const Lora& lora, at::ScalarType dtype,
                                  at::Generator& generator);

/// It reads the rows of `factors.base`. `gains` is null without DoRA.
TableHook table_lora_hook(const LoraFactors& factors, at::ScalarType computed,
                          const std::shared_ptr<const DoraGains>& gains);

}  // namespace tokengraft
