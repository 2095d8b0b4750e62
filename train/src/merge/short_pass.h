#pragma once

#include <optional>
#include <vector>

#include "peft/stored_weights.h"

// A pass that reads each matrix a block at a time, as it needs it, and so holds no model. It leaves out Engram and
// LLoPA.

namespace tokengraft {

/// A few dozen tokens to try a model on.
struct Probe {
  /// Some text, with and without a start token, and some of `rows`. Nothing if the decoder cannot run `model`.
  static std::optional<Probe> of(const Checkpoint& model, bool with_head, const std::vector<std::int64_t>& rows);

  PackedTokens tokens;
  bool with_head = true;
  bool with_layers = true;  ///< Without them, the pass goes from the table straight to the head.
};

struct ShortPass {
  static ShortPass of(const Checkpoint& model, const Probe& probe);

  /// With the adapter beside the weights, as it trained. `head` stands in for the model's. Nothing if it has LoRA where
  /// the decoder takes none.
  static std::optional<ShortPass> of(const Checkpoint& model, const Probe& probe, const StoredWeights& adapter,
                                     const std::optional<LazyTensor>& head);

  std::vector<at::Tensor> outputs;  ///< The last hidden states and some tokens' logits, each [tokens, n].
  double largest_activation = 0;    ///< Of the residual stream, and of what any matrix takes or gives.

  /// The median token's distance from `other`'s, over the size of that. A few may have chosen other experts.
  [[nodiscard]] double distance_from(const ShortPass& other) const;
};

}  // namespace tokengraft
