#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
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

/// What may come next in a reply. `cycle_through` and ReplyChoices each make one.
struct Constraint {
  /// The ids that may follow `reply`, which is what has been written after the prompt of that number. It must give at
  /// least one, and an end id where the reply may end. Without it, any id may follow.
  std::function<std::vector<std::int64_t>(std::size_t prompt, std::span<const std::int64_t> reply)> next;

  std::int64_t least_steps = 0;  ///< It is an error if `steps` or the context leave fewer.
  std::int64_t frame = 1;        ///< Where they run out, the reply stops after a whole frame of so many ids.

  /// If set, it gives the text that a whole reply, less its end id, stands for. See `text_of_reply`.
  std::function<std::string(std::size_t prompt, std::span<const std::int64_t> reply)> text;
};

/// Token i of a reply comes from range i modulo their number, or is one of `end_ids` after a whole cycle. A range is
/// its first id and its last.
Constraint cycle_through(const std::vector<std::pair<std::int64_t, std::int64_t>>& ranges, std::int64_t vocab_size,
                         const std::vector<std::int64_t>& end_ids);

/// As transformers' `num_beams`, `length_penalty` and `early_stopping`.
struct BeamOptions {
  std::int64_t count = 4;
  double length_penalty = 1;    ///< A score is the reply's log-probability over its length to this power.
  bool early_stopping = false;  ///< Stops once `count` replies have ended, although an open one scores higher.
};

/// What one model and adapter read last. A prompt that begins alike, as a conversation's next does, goes on from it.
struct LastText {
  std::vector<std::int64_t> ids;
  std::shared_ptr<KvCache> cache;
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

  Constraint constraint;
  std::optional<BeamOptions> beams;  ///< Searches for the likeliest replies. Of `sampling`, only `barred_ids` count.

  LastText* last_text = nullptr;  ///< If given, `generate` uses it and then replaces it. A search leaves it alone.
};

enum class StopReason : std::uint8_t { end_id, steps, context };

/// One reply of a beam search.
struct Beam {
  std::vector<std::int64_t> ids;  ///< With the end id if one stopped it.
  double score = 0;               ///< Probabilities are over the whole vocabulary, whatever the constraint.
  StopReason stop = StopReason::steps;
};

struct Generation {
  std::vector<std::int64_t> ids;  ///< The continuation, with the end id if one stopped it.
  StopReason stop = StopReason::steps;
  std::int64_t cache_bytes = 0;
  double prompt_seconds = 0;  ///< Until the first id.
  double decode_seconds = 0;  ///< From then to the last.
  std::vector<Beam> beams;    ///< Of a search, best first. Fewer than were asked for if no more are allowed.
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
  std::int64_t batch_size = 32;  ///< The most prompts in one pass. One that ends makes room for the next.
  std::function<void(std::size_t prompt, const Generation& result)> on_result;  ///< As each ends, in any order.
};

/// What `generate` gives for each prompt alone, but for ties within rounding. Every prompt is checked first. `options`
/// take no `on_token`, `prefill` or `last_text`.
std::vector<Generation> generate_all(const Decoder& model, std::span<const Prompt> prompts,
                                     const GenerateOptions& options = {}, const BatchOptions& batching = {});

}  // namespace tokengraft
