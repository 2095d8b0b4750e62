#pragma once

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// Who holds the keys that a fork starts with.
enum class ForkedKeys : std::uint8_t {
  copied,    ///< The fork, but for those that its source has borrowed.
  borrowed,  ///< Its source, wherever a layer allows. That must then take no more tokens.
};

/// Every mixer's cache is one.
struct ForkingCache : MixerCache {
  [[nodiscard]] virtual std::unique_ptr<MixerCache> fork(ForkedKeys keys) const = 0;
};

/// A cache that goes on from the same tokens, apart from this one.
KvCache fork_cache(const KvCache& cache, ForkedKeys keys);

/// Whether the cache holds each token's keys and nothing else, so that it can be cut. A window that has moved on, a
/// recurrent mixer and an addition's state cannot go back.
bool can_be_cut(const KvCache& cache);

/// Each leaves what the first `tokens` alone would have: in place, or in a copy, which may share memory
/// with `cache`: that must not be cut shorter afterwards.
void cut_cache(KvCache& cache, std::int64_t tokens);
KvCache cut_copy(const KvCache& cache, std::int64_t tokens);

}  // namespace tokengraft
