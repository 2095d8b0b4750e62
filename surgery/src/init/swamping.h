#pragma once

#include <ATen/core/Tensor.h>

#include "tokengraft/io/bytes.h"
#include "tokengraft/io/checkpoint.h"

// Whether some rows of a head outweigh the others, so that the model writes their tokens whatever it reads.

namespace tokengraft {

/// Past this reach a row is taken to swamp the others, where the model cannot be asked.
inline constexpr double kSwampingReach = 2;

/// False for a model that only encodes or classifies, whose table predicts nothing.
bool predicts_tokens(const Checkpoint& model);

/// F32 [rows]: how far each row lies from the mean, as a multiple of the farthest row that `tested` does not mark. It
/// is the greater of that ratio in length and in any one coordinate, as a model may weigh a coordinate in which rows
/// hardly differ.
at::Tensor reach_of_rows(const RowSource& head, const at::Tensor& tested);

/// F32 [tokens, d]: what the head is given for a few plain sentences. Undefined for a model that we cannot run, or that
/// is too large to run in passing.
at::Tensor sample_states(const Checkpoint& model);

/// F32 [rows]: the mean probability that each row gets from those states.
at::Tensor mean_probabilities(const RowSource& head, const at::Tensor& states);

}  // namespace tokengraft
