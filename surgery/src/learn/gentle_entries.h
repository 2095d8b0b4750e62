#pragma once

#include "tokengraft/surgery/extend_gently.h"

#include "learn/learn_entries.h"

namespace tokengraft {

/// Those of the `entries` that `extend_gently` takes: up to `count`, in their order. `spec` learned them from `corpus`.
std::vector<LearnedEntry> gentle_entries(std::vector<LearnedEntry> entries, const TokenizerSpec& spec,
                                         const Passages& corpus, std::int64_t count,
                                         const std::optional<GentleLimits>& limits);

}  // namespace tokengraft
