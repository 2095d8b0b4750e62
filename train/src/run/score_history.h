#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/io/safetensors.h"

namespace tokengraft {

/// What the held-out data says of the weights after one step.
struct StepScores {
  std::int64_t step = 0;
  double loss = 0;
  std::map<std::string, double> scores;  ///< The task's others.
};

/// The scores of one run on one set of held-out data, by rising step.
class ScoreHistory {
 public:
  ScoreHistory() = default;
  explicit ScoreHistory(std::string data) : data_(std::move(data)) {}

  /// What `store` left in a training state. Empty if there is nothing.
  explicit ScoreHistory(const Safetensors& state);
  void store(Safetensors& state) const;

  /// Returns whether it is the new `best`.
  bool add(StepScores scored);

  /// The fingerprint of the held-out data.
  [[nodiscard]] const std::string& data() const { return data_; }
  [[nodiscard]] const std::vector<StepScores>& all() const { return all_; }

  /// Null if that step was not scored.
  [[nodiscard]] const StepScores* at(std::int64_t step) const;

  /// The first with the lowest loss, of those after step 0. Null if none of them has a finite one.
  [[nodiscard]] const StepScores* best() const { return best_ ? &all_[*best_] : nullptr; }

  /// The scores since the last that was lower than all before it, step 0's included.
  [[nodiscard]] std::int64_t without_gain() const { return without_gain_; }

 private:
  std::string data_;
  std::vector<StepScores> all_;
  std::optional<std::size_t> best_;
  double lowest_ = HUGE_VAL;
  std::int64_t without_gain_ = 0;
};

}  // namespace tokengraft
