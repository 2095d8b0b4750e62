#include "tokengraft/core/generation.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>

#include <ATen/ATen.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/llopa.h"
#include "tokengraft/core/sampling.h"

namespace tokengraft {
namespace {

/// A long prompt is read this many tokens at a time, which bounds the activations.
constexpr std::int64_t kPrefillTokens = 2048;

void require_room(const Decoder& model, const Prompt& prompt, const std::string& name) {
  if (prompt.ids.empty()) fail(ErrorKind::usage, name, " has no tokens, so there is nothing to continue.");
  if (std::ssize(prompt.ids) < model.config().context) return;
  fail(ErrorKind::limit, name, " has ", prompt.ids.size(), " tokens, which leaves no room in the model's context of ",
       model.config().context, ". Shorten it.");
}

/// A text that is being written.
struct Sequence {
  using Clock = std::chrono::steady_clock;

  const Prompt& prompt;
  std::size_t number;
  Sampler sampler;
  Generation& result;
  KvCache cache;
  Clock::time_point start = Clock::now();

  [[nodiscard]] std::int64_t length() const { return std::ssize(prompt.ids) + std::ssize(result.ids); }

  /// Returns whether `id` ends the text.
  bool extend(std::int64_t id, const GenerateOptions& options, std::int64_t context) {
    result.ids.push_back(id);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    if (result.ids.size() == 1) result.prompt_seconds = elapsed;
    result.decode_seconds = elapsed - result.prompt_seconds;
    const bool ends = std::ranges::count(options.end_ids, id) > 0;
    if (!ends && options.on_token) options.on_token(id);
    if (!ends && std::ssize(result.ids) < options.steps && length() < context) return false;
    result.stop = ends                                     ? StopReason::end_id
                  : std::ssize(result.ids) < options.steps ? StopReason::context
                                                           : StopReason::steps;
    result.cache_bytes = cache.bytes();
    return true;
  }
};

/// Fills a sequence's cache in passes of its own, and returns its last hidden state.
at::Tensor read_alone(const Decoder& model, Sequence& sequence, const GenerateOptions& options) {
  const std::span ids(sequence.prompt.ids);
  const PassOptions pass{options.adapter};
  const auto prefill = options.prefill ? options.prefill : llopa_prefill(model, sequence.prompt.parts, options.adapter);
  auto hidden = prefill ? prefill(ids, sequence.cache) : at::Tensor();
  for (std::int64_t first = 0; !prefill && first < std::ssize(ids); first += kPrefillTokens) {
    const auto part = ids.subspan(first, std::min(kPrefillTokens, std::ssize(ids) - first));
    hidden = model.forward(PackedTokens::of(part, first), &sequence.cache, pass);
  }
  if (!sequence.result.ids.empty())
    hidden = model.forward(PackedTokens::of(sequence.result.ids, std::ssize(ids)), &sequence.cache, pass);
  return hidden.narrow(0, -1, 1);
}

/// The last hidden state of each, [count, d]. New ids share one pass, and short prompts join it unless that would
/// change how they are rounded.
at::Tensor read_news(const Decoder& model, std::list<Sequence>& sequences, const GenerateOptions& options) {
  const bool rounds = model.device().is_cpu() && model.precision().is_narrow();
  std::vector<at::Tensor> states;
  std::vector<KvCache*> caches;
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> lengths;
  for (auto& sequence : sequences) {
    const auto length = sequence.length();
    const bool is_new = sequence.result.ids.empty();
    // Where the angles switch, all that the cache holds is out of date.
    const bool afresh = is_new || model.config().switches_rope(length - 1, length);
    if (afresh) sequence.cache = {.text_length = length};
    const bool alone = afresh && (!is_new || rounds || options.prefill || model.schedule({options.adapter}) ||
                                  std::ssize(ids) + length > kPrefillTokens);
    states.push_back(alone ? read_alone(model, sequence, options) : at::Tensor());
    if (alone) continue;
    const auto unread =
        is_new ? std::span(sequence.prompt.ids) : std::span<const std::int64_t>(sequence.result.ids).last(1);
    ids.insert(ids.end(), unread.begin(), unread.end());
    for (auto position = length - std::ssize(unread); position < length; ++position) positions.push_back(position);
    lengths.push_back(std::ssize(unread));
    caches.push_back(&sequence.cache);
  }
  if (caches.empty()) return at::cat(states);

  const detail::ProductChoice choice(model.precision(), detail::Products::as_for_one);
  const auto hidden = model.forward_each({at::tensor(ids), at::tensor(positions), lengths}, caches, {options.adapter});
  auto length = lengths.begin();
  std::int64_t end = 0;
  for (auto& state : states) {
    if (!state.defined()) state = hidden.narrow(0, (end += *length++) - 1, 1);
  }
  return at::cat(states);
}

std::vector<std::int64_t> draw_next(const Decoder& model, std::list<Sequence>& sequences,
                                    const GenerateOptions& options) {
  std::vector<Sampler*> samplers;
  for (auto& sequence : sequences) samplers.push_back(&sequence.sampler);
  const auto hidden = read_news(model, sequences, options);
  const detail::ProductChoice choice(model.precision(), detail::Products::as_for_one);
  return Sampler::draw_each(samplers, model.logits(hidden, {options.adapter}), model.ops());
}

std::vector<Generation> run(const Decoder& model, std::span<const Prompt> prompts, const GenerateOptions& options,
                            const BatchOptions& batching) {
  if (options.steps < 0) fail(ErrorKind::usage, "The number of steps must be 0 or more, not ", options.steps, ".");
  const c10::InferenceMode inference;
  std::vector<Generation> results(prompts.size());
  std::map<std::vector<std::int64_t>, std::uint64_t> repeats;
  std::list<Sequence> active;
  for (std::size_t next = 0; next < prompts.size() || !active.empty();) {
    for (; next < prompts.size() && std::ssize(active) < batching.batch_size; ++next) {
      auto sampling = options.sampling;
      sampling.seed = prompts[next].seed.value_or(sampling.seed + repeats[prompts[next].ids]++);
      active.push_back({prompts[next], next, Sampler(sampling), results[next]});
    }
    const auto ids = options.steps > 0 ? draw_next(model, active, options) : std::vector<std::int64_t>();
    std::int64_t row = 0;
    for (auto sequence = active.begin(); sequence != active.end(); ++row) {
      const bool ended = options.steps == 0 || sequence->extend(ids[row], options, model.config().context);
      if (ended && batching.on_result) batching.on_result(sequence->number, sequence->result);
      sequence = ended ? active.erase(sequence) : std::next(sequence);
    }
  }
  return results;
}

}  // namespace

Generation generate(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options) {
  const Prompt only{{prompt.begin(), prompt.end()}, options.parts};
  require_room(model, only, "The prompt");
  return run(model, {&only, 1}, options, {}).front();
}

std::vector<Generation> generate_all(const Decoder& model, std::span<const Prompt> prompts,
                                     const GenerateOptions& options, const BatchOptions& batching) {
  if (batching.batch_size < 1)
    fail(ErrorKind::usage, "`batch_size` must be at least 1, not ", batching.batch_size, ".");
  if (options.on_token || options.prefill)
    fail(ErrorKind::usage, "`on_token` and `prefill` are for one prompt at a time.");
  for (std::size_t i = 0; i < prompts.size(); ++i) require_room(model, prompts[i], concat("Prompt ", i + 1));
  return run(model, prompts, options, batching);
}

}  // namespace tokengraft
