#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "init/row_mixtures.h"

namespace tokengraft {

/// Writes each row of `targets` as a sum of at most `terms` rows of `atoms`, by orthogonal matching pursuit. Both are
/// F32, and the ids of the result are places among `atoms`.
///
/// Among many atoms, only some steps search them all. Those also draw up a shortlist, from which the steps between
/// choose. The weights are always the exact least-squares fit to the atoms chosen.
std::vector<Mixture> matching_pursuit(const at::Tensor& targets, const at::Tensor& atoms, std::int64_t terms);

}  // namespace tokengraft
