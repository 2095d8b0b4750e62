#pragma once

#include <optional>

#include "tokengraft/surgery/extend.h"

namespace tokengraft {

/// Each is a share of the tokens that the corpus takes now.
struct GentleLimits {
  double most_saved = 1;   ///< By all new tokens together, roughly.
  double least_saved = 0;  ///< By each of them.
};

/// `extend`, for a model that is to read each text as it did: WordPiece gets entries that seldom end inside an old
/// piece. With `limits`, `options.count` is only the most, but there is at least one new token. Reads the corpus twice.
VocabEdit extend_gently(const Checkpoint& base, const Corpus& corpus, const ExtendOptions& options,
                        const std::optional<GentleLimits>& limits);

}  // namespace tokengraft
