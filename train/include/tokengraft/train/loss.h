#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tokengraft/train/pass.h"

// Losses are in nats, and at least f32. Logits exist only where there is a label, for a few positions at a time.

namespace tokengraft {

enum class Reduction : std::uint8_t {
  mean,       ///< Over the labels; 0 if there are none.
  sum,        ///< To accumulate exactly over several batches, divide each one's by the `label_count` of them all.
  per_token,  ///< [T], with 0 where there is no label. Its backward pass runs the head a second time.
};

/// Of the labels.
at::Tensor cross_entropy(const Pass& pass, Reduction reduction = Reduction::mean);

struct KlOptions {
  double temperature = 1;  ///< Divides both sets of logits. The result is multiplied by its square.
  /// Left out of the teacher's softmax: tokens that were added, of which the unadapted model knows nothing.
  std::vector<std::int64_t> unknown_ids;
};

/// KL(teacher || student) of the next token, where `student` has a label. No gradient goes to the teacher. The two must
/// have as many labels, which are paired in order, and as many ids.
at::Tensor kl_divergence(const Pass& student, const Pass& teacher, Reduction reduction = Reduction::mean,
                         const KlOptions& options = {});

/// A Pass and its `cross_entropy` in one. Under a NoGradGuard there is no dropout, and no gradient is computed.
at::Tensor loss(const std::shared_ptr<const Decoder>& model, const Batch& batch, const PassOptions& options = {},
                Reduction reduction = Reduction::mean);

}  // namespace tokengraft
