#pragma once

#include "learn/learn_entries.h"

namespace tokengraft {

/// A tokenizer that is ready for new entries, and those that it has learned.
struct Extension {
  TokenizerUpdate update;
  Learned learned;
  bool joins_marks = false;  ///< That was asked for, and there were marks to join.

  /// Learns from `passages`, which are all or some of `corpus`. With `join_marks`, that is read first.
  Extension(const Vocabulary& vocabulary, const Corpus& corpus, const Passages& passages, const ExtendOptions& options);

  /// The tokenizer with the first `count` of the learned entries.
  [[nodiscard]] TokenizerSpec with_entries(std::size_t count) const;
};

}  // namespace tokengraft
