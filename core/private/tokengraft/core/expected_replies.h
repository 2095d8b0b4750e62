#pragma once

#include "tokengraft/core/generation.h"

namespace tokengraft {

/// What a prompt's continuation is likely to be.
struct ExpectedReply {
  std::vector<std::int64_t> ids;  ///< With its end id.
  std::int64_t steps = 0;         ///< In place of `GenerateOptions::steps`.
};

/// `generate_all` with greedy sampling and one of `expected` for each prompt. They change no result, but for ties
/// within rounding: while a continuation follows its own, one pass checks many ids. Products are those of a full batch.
std::vector<Generation> generate_expecting(const Decoder& model, std::span<const Prompt> prompts,
                                           std::span<const ExpectedReply> expected, GenerateOptions options,
                                           const BatchOptions& batching);

}  // namespace tokengraft
