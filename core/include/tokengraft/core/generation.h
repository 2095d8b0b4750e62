#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tokengraft/core/decoder.h"

namespace tokengraft {

/// Applied in this order, as transformers does.
struct SamplingOptions {
  double temperature = 0.8;  ///< Below 0.01, the likeliest id is taken.
  std::int64_t top_k = 0;    ///< Keeps this many of the likeliest ids; 0 keeps all.
  double top_p = 1;          ///< Keeps the fewest likeliest ids whose probabilities add up to this.
  std::uint64_t seed = 0;
  std::vector<std::int64_t> barred_ids;  ///< Never drawn.
};

struct GenerateOptions {
  std::int64_t steps = 64;  ///< The most ids to add.
  SamplingOptions sampling;
  std::vector<std::int64_t> end_ids;  ///< Any one of them ends the text.

  /// Called with each id as it is drawn, except an end id.
  std::function<void(std::int64_t id)> on_token;

  /// If set, it fills the cache from the prompt in place of the ordinary pass, and returns the last hidden state [1,
  /// d].
  std::function<at::Tensor(std::span<const std::int64_t> prompt, KvCache& cache)> prefill;

  AdapterChoice adapter;
  std::vector<TokenPart> parts;  ///< The prompt's, which LLoPA needs. See `mark_prompt`.
};

enum class StopReason : std::uint8_t { end_id, steps, context };

struct Generation {
  std::vector<std::int64_t> ids;  ///< The continuation, with the end id if one stopped it.
  StopReason stop = StopReason::steps;
  std::int64_t cache_bytes = 0;
  double prompt_seconds = 0;  ///< Until the first id.
  double decode_seconds = 0;  ///< From then to the last.
};

/// Continues `prompt`, which must leave room in the model's context.
Generation generate(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options = {});

/// One of many.
struct Prompt {
  std::vector<std::int64_t> ids;
  std::vector<TokenPart> parts;       ///< In place of `GenerateOptions::parts`.
  std::optional<std::uint64_t> seed;  ///< By default the options', plus the number of equal prompts before it.
};

struct BatchOptions {
  std::int64_t batch_size = 32;  ///< The most sequences in one pass. One that ends makes room for the next.
  std::function<void(std::size_t prompt, const Generation& result)> on_result;  ///< As each ends, in any order.
};

/// What `generate` gives for each prompt alone, but for ties within rounding. Every prompt is checked first. `options`
/// take no `on_token` and no `prefill`.
std::vector<Generation> generate_all(const Decoder& model, std::span<const Prompt> prompts,
                                     const GenerateOptions& options = {}, const BatchOptions& batching = {});

}  // namespace tokengraft
