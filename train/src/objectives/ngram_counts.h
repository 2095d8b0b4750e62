#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tokengraft/train/training_data.h"

namespace tokengraft {

/// Which label follows which two tokens in some data: an interpolated Kneser-Ney trigram model.
class NgramCounts {
 public:
  /// The token before the last, or -1 at a document's start; the last; and the label.
  using Trigram = std::array<std::int32_t, 3>;

  struct Entry {
    std::int64_t id;
    float probability;
  };

  /// Reads the data in its first epoch's order, up to a few million labels.
  NgramCounts(const BatchSource& data, std::int64_t vocab_size);

  /// One for each label.
  static std::vector<Trigram> trigrams_of(const Batch& batch);

  /// What the rest of the data says should stand in the label's place. It appends to `entries`, where an id may come
  /// twice, and returns the probability that is left for `unigrams`.
  float predict(const Trigram& seen, std::vector<Entry>& entries) const;

  [[nodiscard]] const std::vector<float>& unigrams() const { return unigrams_; }

 private:
  struct Count {
    Trigram key;
    std::int32_t count;
  };

  static std::vector<Count> counted(std::vector<Trigram> keys);

  std::vector<Count> trigrams_;
  std::vector<Count> bigrams_;  ///< Each counts the different tokens before it, which its key leaves as 0.
  std::vector<float> unigrams_;
};

}  // namespace tokengraft
