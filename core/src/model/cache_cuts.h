#pragma once

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// Whether the cache holds each token's keys and nothing else, so that it can be cut. A window that has moved on, a
/// recurrent mixer and an addition's state cannot go back.
bool can_be_cut(const KvCache& cache);

/// Each leaves what the first `tokens` alone would have: in place, or in a copy, which may share memory
/// with `cache`: that must not be cut shorter afterwards.
void cut_cache(KvCache& cache, std::int64_t tokens);
KvCache cut_copy(const KvCache& cache, std::int64_t tokens);

}  // namespace tokengraft
