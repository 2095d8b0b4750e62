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

/// Whether a token belongs to one text, though it strays into another, as a name or a quotation does.
inline bool is_stray(std::int64_t other_uses, std::int64_t own_uses) {
  constexpr std::int64_t kOwnForEachOther = 50;
  return kOwnForEachOther * other_uses <= own_uses;
}

/// `extend`, less the tokens that would change how `spared` is cut, unless they only stray into it. So there may be
/// fewer than `options.count`. With `least_joins`, each but a character joins its parts that often, and no warning
/// says how few there are. Reads the corpus twice.
VocabEdit extend_beside(const Checkpoint& base, const Corpus& corpus, const Corpus& spared,
                        const ExtendOptions& options, std::optional<std::int64_t> least_joins);

}  // namespace tokengraft
