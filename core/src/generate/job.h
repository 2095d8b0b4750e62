#pragma once

#include <algorithm>

#include "tokengraft/core/generation.h"

namespace tokengraft {

/// How long a reply may grow, and what stops it there.
struct ReplyRoom {
  std::int64_t steps = 0;
  StopReason stop = StopReason::steps;
};

/// Prompts to continue, which have been checked.
struct GenerationJob {
  const Decoder& model;
  std::span<const Prompt> prompts;
  std::vector<ReplyRoom> rooms;  ///< One for each prompt.
  const GenerateOptions& options;
  const BatchOptions& batching;

  [[nodiscard]] bool ends_at(std::int64_t id) const { return std::ranges::count(options.end_ids, id) > 0; }
};

}  // namespace tokengraft
