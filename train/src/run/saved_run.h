#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tokengraft/core/frozen_layers.h"
#include "tokengraft/core/json.h"
#include "tokengraft/train/trainer.h"

namespace tokengraft {

/// What `train` keeps in a state, beside the Trainer's own entries.
struct RunOrigin {
  std::uint32_t weights = 0;          ///< The base's checksum.
  bool adds_new_rows = false;         ///< The new rows in the data train, though the options did not name them.
  std::optional<std::int64_t> steps;  ///< The budget, if the options gave none and it is not one epoch.
  bool from_0_2 = false;              ///< Release 0.2 saved it, and wrote no version here.

  void store_in(Safetensors& state) const;
};

/// A run to go on with. One that release 0.1 saved has no origin. Both 0.1 and 0.2 may have read its data in another
/// way.
class SavedRun {
 public:
  explicit SavedRun(Safetensors state);

  [[nodiscard]] const std::optional<RunOrigin>& origin() const { return origin_; }
  [[nodiscard]] Precision dtype() const;
  [[nodiscard]] bool quantises_weights() const { return !settings_.value("weights", Json()).is_null(); }

  /// Whether its updates had as many sequences as `options` give them.
  [[nodiscard]] bool has_steps_of(const TrainerOptions& options) const;

  /// `options`, with the run's own settings for those that are unset.
  [[nodiscard]] TrainerOptions filled(TrainerOptions options, const TrainingData& data) const;

  /// Refuses another model, data or options, naming what differs.
  void restore(Trainer& trainer, const Adapter& adapter, const TrainingData& data,
               const std::optional<TrainingData>& kept, std::uint32_t weights) const;

 private:
  /// Whether the run learned other tokens or labels than `data` has, from what may be the same files.
  [[nodiscard]] bool misread(const TrainingData& data) const;
  /// Whether the release that saved the run read some of `data` in another way.
  [[nodiscard]] bool is_revised(const TrainingData& data) const;

  Safetensors state_;
  Json settings_;
  std::optional<RunOrigin> origin_;
};

}  // namespace tokengraft
