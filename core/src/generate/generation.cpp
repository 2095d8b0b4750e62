#include "tokengraft/core/generation.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>
#include <ranges>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/expected_replies.h"
#include "tokengraft/core/llopa.h"
#include "tokengraft/core/sampling.h"

#include "generate/prompt_queue.h"
#include "model/cache_cuts.h"

namespace tokengraft {
namespace {

/// A long prompt is read this many tokens at a time, which bounds the activations.
constexpr std::int64_t kPrefillTokens = 2048;

/// The logits of so many tokens exist at a time, unless the batch is larger.
constexpr std::int64_t kHeadRows = 192;

void require_room(const Decoder& model, const Prompt& prompt, const std::string& name) {
  if (prompt.ids.empty()) fail(ErrorKind::usage, name, " has no tokens, so there is nothing to continue.");
  if (std::ssize(prompt.ids) < model.config().context) return;
  fail(ErrorKind::limit, name, " has ", prompt.ids.size(), " tokens, which leaves no room in the model's context of ",
       model.config().context, ". Shorten it.");
}

/// The longest text in which no layer's window has moved on.
std::int64_t shortest_reach(const DecoderConfig& config) {
  auto reach = config.context;
  for (const auto& layer : config.layers) {
    const auto* attention = layer.if_attention();
    if (attention != nullptr && attention->window > 0) reach = std::min(reach, attention->window);
  }
  return reach;
}

/// A text that is being written.
struct Sequence {
  using Clock = std::chrono::steady_clock;

  const Prompt& prompt;
  std::size_t number;
  Sampler sampler;
  Generation& result;
  std::int64_t steps;
  std::span<const std::int64_t> expected;  ///< The ids that are still expected. None once it has taken another.
  std::shared_ptr<KvCache> cache = std::make_shared<KvCache>();
  std::int64_t copied = 0;   ///< The prompt's tokens that the cache began with.
  std::int64_t guesses = 0;  ///< So many of `expected` join the next pass.
  Clock::time_point start = Clock::now();

  [[nodiscard]] std::int64_t length() const { return std::ssize(prompt.ids) + std::ssize(result.ids); }

  [[nodiscard]] std::span<const std::int64_t> unread() const {
    return result.ids.empty() ? std::span(prompt.ids).subspan(copied)
                              : std::span<const std::int64_t>(result.ids).last(1);
  }

  /// Returns whether `id` ends the text.
  bool extend(std::int64_t id, const GenerateOptions& options, std::int64_t context) {
    result.ids.push_back(id);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    if (result.ids.size() == 1) result.prompt_seconds = elapsed;
    result.decode_seconds = elapsed - result.prompt_seconds;
    const bool ends = std::ranges::count(options.end_ids, id) > 0;
    if (!ends && options.on_token) options.on_token(id);
    if (!ends && std::ssize(result.ids) < steps && length() < context) return false;
    result.stop = ends ? StopReason::end_id : std::ssize(result.ids) < steps ? StopReason::context : StopReason::steps;
    result.cache_bytes = cache->bytes();
    return true;
  }
};

/// Continues prompts side by side.
class BatchWriter {
 public:
  BatchWriter(const Decoder& model, std::span<const Prompt> prompts, std::span<const ExpectedReply> expected,
              const GenerateOptions& options, const BatchOptions& batching)
      : model_(model),
        prompts_(prompts),
        expected_(expected),
        options_(options),
        batching_(batching),
        reads_alone_(options.prefill || model.schedule({options.adapter}) ||
                     (expected.empty() && model.device().is_cpu() && model.precision().is_narrow())),
        reuses_(!reads_alone_ && keeps_its_angles()),
        queue_(prompts, reuses_),
        results_(prompts.size()) {
    std::map<std::vector<std::int64_t>, std::uint64_t> repeats;
    for (const auto& prompt : prompts)
      seeds_.push_back(prompt.seed.value_or(options.sampling.seed + repeats[prompt.ids]++));
  }

  std::vector<Generation> run() && {
    const c10::InferenceMode inference;
    while (queue_.next() != nullptr || !active_.empty()) {
      fill_pass();
      const auto ids = options_.steps > 0 ? draw_next() : std::vector<std::int64_t>();
      std::span rest(ids);
      for (auto sequence = active_.begin(); sequence != active_.end();) {
        if (sequence->result.ids.empty()) note_read(*sequence);
        const bool ended = ids.empty() || take(*sequence, rest);
        if (ended && batching_.on_result) batching_.on_result(sequence->number, sequence->result);
        sequence = ended ? active_.erase(sequence) : std::next(sequence);
      }
    }
    return std::move(results_);
  }

 private:
  [[nodiscard]] std::int64_t steps_of(std::size_t prompt) const {
    return expected_.empty() ? options_.steps : expected_[prompt].steps;
  }

  [[nodiscard]] bool keeps_its_angles() const {
    const auto& config = model_.config();
    return std::ranges::none_of(std::views::iota(std::size_t{0}, prompts_.size()), [&](std::size_t i) {
      return config.switches_rope(0, std::ssize(prompts_[i].ids) + std::min(steps_of(i), config.context));
    });
  }

  /// A guess costs nearly what a step does, so they reach only a part of the way to the usual departure.
  [[nodiscard]] std::int64_t guesses_for(const Sequence& sequence, std::int64_t room) const {
    if (!can_take_back_) return 0;
    return std::max<std::int64_t>(
        std::min({followed_ / (2 * departed_), std::ssize(sequence.expected) - 1,
                  sequence.steps - std::ssize(sequence.result.ids) - 1, reach_ - sequence.length(), room}),
        0);
  }

  /// Chooses the guesses, and starts as many prompts as the batch and the pass have room for.
  void fill_pass() {
    auto room = kPrefillTokens - std::ssize(active_);
    for (auto& sequence : active_) room -= sequence.guesses = guesses_for(sequence, room);
    for (bool is_first = true; queue_.next() != nullptr && std::ssize(active_) < batching_.batch_size; queue_.pop()) {
      const auto& [number, shared, donor] = *queue_.next();
      const auto& prompt = prompts_[number];
      const auto copied = donor && can_be_cut(*donor) ? shared : 0;
      room -= std::ssize(prompt.ids) - copied;
      if (!std::exchange(is_first, false) && room < 0 && !reads_alone_) break;
      auto sampling = options_.sampling;
      sampling.seed = seeds_[number];
      auto& sequence = active_.emplace_back(prompt, number, Sampler(sampling), results_[number], steps_of(number));
      if (!expected_.empty()) sequence.expected = expected_[number].ids;
      if (copied > 0) *sequence.cache = cut_copy(*donor, copied);
      sequence.copied = copied;
      room -= sequence.guesses = guesses_for(sequence, room);
    }
  }

  void note_read(const Sequence& sequence) {
    queue_.note_read(sequence.number, sequence.cache);
    can_take_back_ = can_take_back_ || (reuses_ && can_be_cut(*sequence.cache));
  }

  /// Fills a sequence's cache in passes of its own, and returns its last hidden state.
  [[nodiscard]] at::Tensor read_alone(const Sequence& sequence) const {
    const std::span ids(sequence.prompt.ids);
    const PassOptions pass{options_.adapter};
    const auto prefill =
        options_.prefill ? options_.prefill : llopa_prefill(model_, sequence.prompt.parts, options_.adapter);
    auto* cache = sequence.cache.get();
    auto hidden = prefill ? prefill(ids, *cache) : at::Tensor();
    for (auto first = sequence.copied; !prefill && first < std::ssize(ids); first += kPrefillTokens) {
      const auto part = ids.subspan(first, std::min(kPrefillTokens, std::ssize(ids) - first));
      hidden = model_.forward(PackedTokens::of(part, first), cache, pass);
    }
    if (!sequence.result.ids.empty())
      hidden = model_.forward(PackedTokens::of(sequence.result.ids, std::ssize(ids)), cache, pass);
    return hidden.narrow(0, -1, 1);
  }

  /// For each sequence, the hidden states of its last token and of its guesses. New ids share one pass, and short
  /// prompts join it unless that would change how they are rounded.
  [[nodiscard]] at::Tensor read_news() {
    std::vector<at::Tensor> states;
    std::vector<KvCache*> caches;
    std::vector<std::int64_t> ids;
    std::vector<std::int64_t> positions;
    std::vector<std::int64_t> lengths;
    for (auto& sequence : active_) {
      const auto length = sequence.length();
      const auto unread = sequence.unread();
      const bool is_new = sequence.result.ids.empty();
      // Where the angles switch, all that the cache holds is out of date.
      const bool is_stale = !is_new && model_.config().switches_rope(length - 1, length);
      if (is_stale) sequence.cache->layers.clear();
      if (is_stale || is_new) sequence.cache->text_length = length;
      const bool alone = is_stale || (is_new && (reads_alone_ || std::ssize(unread) > kPrefillTokens));
      states.push_back(alone ? read_alone(sequence) : at::Tensor());
      if (alone) continue;
      ids.insert(ids.end(), unread.begin(), unread.end());
      ids.insert(ids.end(), sequence.expected.begin(), sequence.expected.begin() + sequence.guesses);
      for (auto position = length - std::ssize(unread); position < length + sequence.guesses; ++position)
        positions.push_back(position);
      lengths.push_back(std::ssize(unread) + sequence.guesses);
      caches.push_back(sequence.cache.get());
    }
    if (caches.empty()) return at::cat(states);

    const detail::ProductChoice choice(model_.precision(), detail::Products::as_for_one);
    const auto hidden =
        model_.forward_each({at::tensor(ids), at::tensor(positions), lengths}, caches, {options_.adapter});
    auto length = lengths.begin();
    auto sequence = active_.begin();
    std::int64_t end = 0;
    for (auto& state : states) {
      const auto count = 1 + (sequence++)->guesses;
      if (!state.defined()) state = hidden.narrow(0, (end += *length++) - count, count);
    }
    return at::cat(states);
  }

  [[nodiscard]] std::vector<std::int64_t> draw_next() {
    std::vector<Sampler*> samplers;
    for (auto& sequence : active_) samplers.insert(samplers.end(), 1 + sequence.guesses, &sequence.sampler);
    const auto hidden = read_news();
    const detail::ProductChoice choice(model_.precision(), detail::Products::as_for_one);
    std::vector<std::int64_t> ids;
    for (const auto& rows : hidden.tensor_split(at::divup(hidden.size(0), std::max(kHeadRows, batching_.batch_size)))) {
      const auto drawn = Sampler::draw_each(std::span(samplers).subspan(ids.size(), rows.size(0)),
                                            model_.logits(rows, {options_.adapter}), model_.ops());
      ids.insert(ids.end(), drawn.begin(), drawn.end());
    }
    return ids;
  }

  /// Takes a sequence's ids off the front of `drawn`, and keeps those that no wrong guess precedes. Returns whether it
  /// has ended.
  bool take(Sequence& sequence, std::span<const std::int64_t>& drawn) {
    const auto own = drawn.first(1 + sequence.guesses);
    drawn = drawn.subspan(own.size());
    for (const auto id : own) {
      const bool follows = !sequence.expected.empty() && sequence.expected.front() == id;
      if (!sequence.expected.empty()) ++(follows ? followed_ : departed_);
      sequence.expected = sequence.expected.subspan(follows ? 1 : sequence.expected.size());
      if (sequence.extend(id, options_, model_.config().context)) return true;
      if (!follows) break;
    }
    if (sequence.guesses > 0) cut_cache(*sequence.cache, sequence.length() - 1);
    return false;
  }

  const Decoder& model_;
  std::span<const Prompt> prompts_;
  std::span<const ExpectedReply> expected_;  ///< One for each prompt, or none.
  const GenerateOptions& options_;
  const BatchOptions& batching_;
  bool reads_alone_;  ///< No prompt joins the common pass.
  bool reuses_;       ///< A token's keys are the same in every text that begins alike.
  std::int64_t reach_ = shortest_reach(model_.config());
  bool can_take_back_ = false;  ///< Only a cache shows whether the model has additions with a state.
  std::int64_t followed_ = 16;  ///< Expected ids that came, and those that did not. The first few are taken on trust.
  std::int64_t departed_ = 1;
  PromptQueue queue_;
  std::vector<std::uint64_t> seeds_;
  std::vector<Generation> results_;
  std::list<Sequence> active_;
};

std::vector<Generation> run(const Decoder& model, std::span<const Prompt> prompts,
                            std::span<const ExpectedReply> expected, const GenerateOptions& options,
                            const BatchOptions& batching) {
  if (options.steps < 0) fail(ErrorKind::usage, "The number of steps must be 0 or more, not ", options.steps, ".");
  return BatchWriter(model, prompts, expected, options, batching).run();
}

void require_batch(const Decoder& model, std::span<const Prompt> prompts, const GenerateOptions& options,
                   const BatchOptions& batching) {
  if (batching.batch_size < 1)
    fail(ErrorKind::usage, "`batch_size` must be at least 1, not ", batching.batch_size, ".");
  if (options.on_token || options.prefill)
    fail(ErrorKind::usage, "`on_token` and `prefill` are for one prompt at a time.");
  for (std::size_t i = 0; i < prompts.size(); ++i) require_room(model, prompts[i], concat("Prompt ", i + 1));
}

}  // namespace

Generation generate(const Decoder& model, std::span<const std::int64_t> prompt, const GenerateOptions& options) {
  const Prompt only{{prompt.begin(), prompt.end()}, options.parts};
  require_room(model, only, "The prompt");
  return run(model, {&only, 1}, {}, options, {}).front();
}

std::vector<Generation> generate_all(const Decoder& model, std::span<const Prompt> prompts,
                                     const GenerateOptions& options, const BatchOptions& batching) {
  require_batch(model, prompts, options, batching);
  return run(model, prompts, {}, options, batching);
}

std::vector<Generation> generate_expecting(const Decoder& model, std::span<const Prompt> prompts,
                                           std::span<const ExpectedReply> expected, GenerateOptions options,
                                           const BatchOptions& batching) {
  require_batch(model, prompts, options, batching);
  options.sampling.temperature = 0;
  const detail::ProductChoice choice(model.precision(), detail::Products::as_for_many);
  return run(model, prompts, expected, options, batching);
}

}  // namespace tokengraft
