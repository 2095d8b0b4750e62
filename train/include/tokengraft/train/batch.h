#pragma once

#include <cstdint>
#include <vector>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

inline constexpr std::int64_t kNoLabel = -100;

/// Documents to score, packed end to end with no padding.
struct Batch {
  PackedTokens tokens;

  /// I64 [T], on the CPU: the id that should come after each token, or kNoLabel. Unlike transformers' labels, they
  /// are already shifted: `labels[i]` is scored on the hidden state of token i. With LLoPA, only the tokens of
  /// assistants' turns may have one.
  at::Tensor labels;

  /// In a Trainer, the numbers that its source was asked for, by which a loss term can find data of its own.
  std::vector<std::int64_t> items;

  /// If not 0, the documents are this many anchors, then their positives in order, and then any negatives. Of
  /// preferences, they are this many with the chosen answers, and then those with the rejected ones.
  std::int64_t pairs = 0;

  /// In a batch of pairs, a number for each document that only copies of its text share, whatever their prompts.
  std::vector<std::uint64_t> texts;

  /// Every token but a document's first is to be predicted. Where the tokens have parts, only the assistant's are.
  static Batch of(PackedTokens tokens);

  /// From labels as transformers takes them: I64 [T], each token's own id or kNoLabel, not shifted.
  static Batch of(PackedTokens tokens, const at::Tensor& unshifted_labels);

  /// The tokens that have a label, in order.
  [[nodiscard]] std::vector<std::int64_t> labelled_places() const;
  [[nodiscard]] std::int64_t label_count() const { return std::ssize(labelled_places()); }
};

}  // namespace tokengraft
