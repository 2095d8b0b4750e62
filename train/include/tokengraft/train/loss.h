#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "tokengraft/core/decoder.h"
#include "tokengraft/core/packed_tokens.h"
#include "tokengraft/core/token_parts.h"

namespace tokengraft {

inline constexpr std::int64_t kNoLabel = -100;

struct Batch {
  PackedTokens tokens;
  /// I64 [T], on the CPU: the id that should come after each token, or kNoLabel. Unlike transformers' labels, they
  /// are already shifted.
  at::Tensor labels;
  /// One for each token, if the model runs with LLoPA. Only the tokens of assistants' turns may then have labels.
  std::vector<TokenPart> parts;

  /// Every token but a document's first is to be predicted.
  static Batch of(PackedTokens tokens);

  [[nodiscard]] std::int64_t label_count() const;
};

enum class Reduction : std::uint8_t { mean, sum };

struct LossOptions {
  /// To accumulate exactly over several batches, divide each one's sum by the `label_count` of them all.
  Reduction reduction = Reduction::mean;
  /// Keeps only each layer's input, and runs the layer again in `backward()`. `torch::autograd::grad` then misses the
  /// layers' parameters.
  bool checkpoint_activations = false;
  /// Fixes dropout's masks: give each batch its own. If unset, it is drawn from LibTorch's default generator.
  std::optional<std::uint64_t> dropout_seed;
};

/// Cross-entropy at the labelled positions, in nats: a scalar of at least f32, and 0 if there are none. Logits exist
/// for a few positions at a time. Under a NoGradGuard there is no dropout, and no gradient is computed.
at::Tensor loss(const std::shared_ptr<const Decoder>& model, const Batch& batch, const LossOptions& options = {});

}  // namespace tokengraft
