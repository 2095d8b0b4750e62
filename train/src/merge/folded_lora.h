#pragma once

#include "merge/rounding_meter.h"
#include "peft/stored_weights.h"

// LoRA on a stored matrix, which is read a block of rows at a time. If it is `transposed`, its rows are the inputs.
namespace tokengraft {

/// [out]: DoRA's magnitudes, over the lengths that the outputs have with the update.
at::Tensor dora_gains(const StoredFactors& factors, const LazyTensor& matrix, bool transposed);

/// Gives rows of `matrix` with the update in them, and with DoRA's gains. It takes the rows that it is given for those
/// of `matrix` only if `is_given`.
RowChange with_lora(const StoredFactors& factors, const LazyTensor& matrix, bool transposed, bool is_given);

}  // namespace tokengraft
