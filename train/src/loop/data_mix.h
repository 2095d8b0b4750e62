#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// Deals the places of a run out among its objectives, evenly and by their shares. What a place gets depends on its
/// number alone, so any process can start anywhere.
class DataMix {
 public:
  /// Throws unless every objective has data, a share, and terms with names of their own.
  DataMix(std::vector<Objective> objectives, std::uint64_t seed);

  [[nodiscard]] const std::vector<Objective>& objectives() const { return objectives_; }

  /// The places in which the first objective's data is read once.
  [[nodiscard]] std::int64_t epoch_size() const;

  /// What places [begin, end) hold of each objective. A batch without `items` stands for nothing.
  [[nodiscard]] std::vector<Batch> batches(std::int64_t begin, std::int64_t end);

  /// Whatever a resumed run must have in common with this one.
  [[nodiscard]] Json settings() const;

 private:
  struct Epoch {
    std::int64_t number = -1;
    std::vector<std::int64_t> order;
  };

  [[nodiscard]] double shares_up_to(std::size_t objective) const;
  [[nodiscard]] std::int64_t item_at(std::size_t objective, std::int64_t turn);

  std::vector<Objective> objectives_;
  std::uint64_t seed_;
  std::vector<Epoch> epochs_;
};

}  // namespace tokengraft
