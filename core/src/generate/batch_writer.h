#pragma once

#include "tokengraft/core/expected_replies.h"

#include "generate/job.h"

namespace tokengraft {

/// Draws one reply for each prompt. `expected` has one for each, or none.
std::vector<Generation> draw_replies(const GenerationJob& job, std::span<const ExpectedReply> expected);

}  // namespace tokengraft
