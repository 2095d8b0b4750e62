#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tokengraft/core/tokenizer.h"

#include "run/run_plan.h"

namespace tokengraft {

/// The token's text, or its id in digits if it has none.
std::string name_of(std::int64_t id, const std::optional<Tokenizer>& tokenizer);

/// Runs the model on sequences in which `plan.new_ids` are due, at about a tenth of the cost of its `steps`.
std::vector<NewTokenScore> score_new_tokens(const RunPlan& plan, const Checkpoint& base, std::int64_t steps);

}  // namespace tokengraft
