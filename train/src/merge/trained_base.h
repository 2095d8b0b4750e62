#pragma once

#include <optional>
#include <string>
#include <vector>

#include "peft/stored_weights.h"

namespace tokengraft {

/// A base with the values that its matrices had while an adapter trained.
struct TrainedBase {
  /// `fitted` is `source` as `fit_base` left it, with any FP8 widened.
  TrainedBase(const Checkpoint& source, const Checkpoint& fitted, const BaseTables& names, const StoredWeights& stored,
              const AdapterRecord& record);

  Checkpoint model;                  ///< The matrices that were rounded are in f32.
  std::vector<std::string> rounded;  ///< Their names.
  std::optional<LazyTensor> head;    ///< If that was rounded. `model` has the plain one, which may be its table.

  /// `start` with the rounded matrices in the places and the types of its own.
  [[nodiscard]] Checkpoint put_into(Checkpoint start) const;
};

}  // namespace tokengraft
