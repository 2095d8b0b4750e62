#pragma once

#include "generate/job.h"

namespace tokengraft {

/// A long prompt is read this many tokens at a time, which bounds the activations.
inline constexpr std::int64_t kPrefillTokens = 2048;

/// The logits of so many tokens exist at a time, unless the batch is larger.
inline constexpr std::int64_t kHeadRows = 192;

/// A text whose cache is behind: by the rest of its prompt, or by the last id of its reply.
struct UnreadText {
  const Prompt& prompt;
  std::span<const std::int64_t> reply;
  KvCache& cache;
  std::int64_t copied = 0;                ///< The prompt's tokens that the cache began with.
  std::span<const std::int64_t> guesses;  ///< They are read too.
};

/// Whether a prompt has a pass of its own kind, which no other text can join.
bool has_own_prefill(const GenerationJob& job);

/// Whether a token's RoPE is the same in every text of the job, however long that grows.
bool keeps_its_angles(const GenerationJob& job);

/// For each text, the hidden states of its last token and of its guesses. Replies share one pass, and short prompts
/// join it unless they are read `alone`.
at::Tensor read_news(const GenerationJob& job, std::span<const UnreadText> texts, bool alone);

}  // namespace tokengraft
