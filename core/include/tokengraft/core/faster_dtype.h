#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

namespace tokengraft {

/// bf16 where `device` has instructions that multiply it, else f32. On the CPU those are AVX512-BF16, which every
/// processor with AMX has too.
c10::ScalarType faster_dtype(c10::Device device);

}  // namespace tokengraft
