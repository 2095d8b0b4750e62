#pragma once

#include <string_view>

#include "tokengraft/core/frozen_layers.h"

namespace tokengraft {

/// bf16 where `device` has instructions that multiply it, else f32. On the CPU those are AVX512-BF16, which every
/// processor with AMX has too.
c10::ScalarType faster_dtype(c10::Device device);

/// The same, or int8 where that is faster still: on a CPU that has AVX2 and no AMX.
Precision fastest_precision(c10::Device device);

/// The instructions that the CPU's int8 products would use: "AVX512-VNNI" or "AVX2". Empty if it has neither.
std::string_view int8_instructions();

}  // namespace tokengraft
