#include "tokengraft/core/generation.h"

#include <algorithm>
#include <chrono>

#include <ATen/ATen.h>

#include "tokengraft/core/error.h"

namespace tokengraft {
namespace {

/// A long prompt is read this many tokens at a time, which bounds the activations.
constexpr std::int64_t kPrefillTokens = 2048;

at::Tensor read_prompt(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options,
                       KvCache& cache) {
  if (options.prefill) return options.prefill(prompt, cache);
  const PassOptions pass{options.adapter};
  // A schedule takes the whole prompt, and bounds its own activations.
  const auto step = model.schedule(pass) ? std::ssize(prompt) : kPrefillTokens;
  at::Tensor hidden;
  for (std::int64_t first = 0; first < std::ssize(prompt); first += step) {
    auto part = PackedTokens::of(prompt.subspan(first, std::min(step, std::ssize(prompt) - first)), first);
    if (part.size() == std::ssize(prompt)) part.parts = options.parts;
    hidden = model.forward(part, &cache, pass);
  }
  return hidden.narrow(0, -1, 1);
}

}  // namespace

Generation generate(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options) {
  const auto room = model.config().context - std::ssize(prompt);
  if (options.steps < 0) fail(ErrorKind::usage, "The number of steps must be 0 or more, not ", options.steps, ".");
  if (prompt.empty()) fail(ErrorKind::usage, "The prompt has no tokens, so there is nothing to continue.");
  if (room < 1) {
    fail(ErrorKind::limit, "The prompt has ", prompt.size(), " tokens, which leaves no room in the model's context of ",
         model.config().context, ". Shorten it.");
  }
  const PassOptions pass{options.adapter};

  Sampler sampler(options.sampling);

  using Clock = std::chrono::steady_clock;
  const c10::InferenceMode inference;
  KvCache cache;
  Generation result{.stop = room < options.steps ? StopReason::context : StopReason::steps};
  const auto start = Clock::now();
  for (std::int64_t step = 0; step < std::min(options.steps, room); ++step) {
    const auto length = std::ssize(prompt) + step;
    // Where the angles switch, all that the cache holds is out of date.
    const bool afresh = step == 0 || model.config().switches_rope(length - 1, length);
    if (afresh) cache = {.text_length = length};
    auto hidden = afresh ? read_prompt(model, prompt, options, cache) : at::Tensor();
    if (const auto unread = std::span(result.ids).last(afresh ? step : 1); !unread.empty())
      hidden = model.forward(PackedTokens::of(unread, length - std::ssize(unread)), &cache, pass).narrow(0, -1, 1);
    const auto id = sampler.draw(model.logits(hidden, pass)[0]);
    result.ids.push_back(id);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    if (step == 0) result.prompt_seconds = elapsed;
    result.decode_seconds = elapsed - result.prompt_seconds;
    if (std::ranges::count(options.end_ids, id) > 0) {
      result.stop = StopReason::end_id;
      break;
    }
    if (options.on_token) options.on_token(id);
  }
  result.cache_bytes = cache.bytes();
  return result;
}

}  // namespace tokengraft
