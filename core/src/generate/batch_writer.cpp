#include "generate/batch_writer.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/sampling.h"

#include "generate/constraint.h"
#include "generate/prompt_queue.h"
#include "generate/reading.h"
#include "model/cache_cuts.h"

namespace tokengraft {
namespace {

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
  ReplyRoom room;
  std::shared_ptr<KvCache> cache;
  std::int64_t copied;                     ///< The prompt's tokens that the cache began with.
  std::span<const std::int64_t> expected;  ///< The ids that are still expected. None once it has taken another.
  std::int64_t guesses = 0;                ///< So many of `expected` join the next pass.
  Clock::time_point start = Clock::now();

  [[nodiscard]] std::int64_t length() const { return std::ssize(prompt.ids) + std::ssize(result.ids); }

  /// Takes its cache, if that holds the start of the prompt or can be cut back to it.
  void go_on_from(LastText last) {
    const auto shared =
        std::ranges::mismatch(std::span(prompt.ids).first(prompt.ids.size() - 1), last.ids).in2 - last.ids.begin();
    const bool needs_cut = shared < std::ssize(last.ids);
    if (shared == 0 || !last.cache || (needs_cut && !can_be_cut(*last.cache))) return;
    if (needs_cut) cut_cache(*last.cache, shared);
    cache = std::move(last.cache);
    copied = shared;
  }

  /// The last id has been drawn, but not read.
  [[nodiscard]] LastText read_text() const {
    LastText read{prompt.ids, cache};
    read.ids.insert(read.ids.end(), result.ids.begin(), result.ids.end() - 1);
    return read;
  }

  /// Returns whether `id` ends the text.
  bool extend(std::int64_t id, const GenerationJob& job) {
    result.ids.push_back(id);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    if (result.ids.size() == 1) result.prompt_seconds = elapsed;
    result.decode_seconds = elapsed - result.prompt_seconds;
    const bool ends = job.ends_at(id);
    if (!ends && job.options.on_token) job.options.on_token(id);
    if (!ends && std::ssize(result.ids) < room.steps) return false;
    result.stop = ends ? StopReason::end_id : room.stop;
    result.cache_bytes = cache->bytes();
    return true;
  }
};

/// Continues prompts side by side.
class BatchWriter {
 public:
  BatchWriter(const GenerationJob& job, std::span<const ExpectedReply> expected)
      : job_(job),
        expected_(expected),
        reads_alone_(has_own_prefill(job) ||
                     (expected.empty() && model_.device().is_cpu() && model_.precision().is_narrow())),
        reuses_(!reads_alone_ && keeps_its_angles(job)),
        last_text_(has_own_prefill(job) || !keeps_its_angles(job) ? nullptr : options_.last_text),
        queue_(job.prompts, reuses_),
        results_(job.prompts.size()) {
    std::map<std::vector<std::int64_t>, std::uint64_t> repeats;
    for (const auto& prompt : job.prompts)
      seeds_.push_back(prompt.seed.value_or(options_.sampling.seed + repeats[prompt.ids]++));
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
        if (ended && last_text_ != nullptr && !ids.empty()) *last_text_ = sequence->read_text();
        if (ended && batching_.on_result) batching_.on_result(sequence->number, sequence->result);
        sequence = ended ? active_.erase(sequence) : std::next(sequence);
      }
    }
    return std::move(results_);
  }

 private:
  /// A guess costs nearly what a step does, so they reach only a part of the way to the usual departure.
  [[nodiscard]] std::int64_t guesses_for(const Sequence& sequence, std::int64_t room) const {
    if (!can_take_back_) return 0;
    return std::max<std::int64_t>(
        std::min({followed_ / (2 * departed_), std::ssize(sequence.expected) - 1,
                  sequence.room.steps - std::ssize(sequence.result.ids) - 1, reach_ - sequence.length(), room}),
        0);
  }

  /// Chooses the guesses, and starts as many prompts as the batch and the pass have room for.
  void fill_pass() {
    auto room = kPrefillTokens - std::ssize(active_);
    for (auto& sequence : active_) room -= sequence.guesses = guesses_for(sequence, room);
    for (bool is_first = true; queue_.next() != nullptr && std::ssize(active_) < batching_.batch_size; queue_.pop()) {
      const auto& entry = *queue_.next();
      const auto number = entry.prompt;
      const auto& prompt = job_.prompts[number];
      room -= std::ssize(prompt.ids) - entry.copied();
      if (!std::exchange(is_first, false) && room < 0 && !reads_alone_) break;
      auto sampling = options_.sampling;
      sampling.seed = seeds_[number];
      if (options_.constraint.next) sampling.barred_ids.clear();  // The sampler then sees only what is allowed.
      auto& sequence = active_.emplace_back(prompt, number, Sampler(sampling), results_[number], job_.rooms[number],
                                            entry.first_cache(), entry.copied());
      if (last_text_ != nullptr) sequence.go_on_from(std::exchange(*last_text_, {}));
      // A constraint is asked only about replies that it has allowed.
      if (!expected_.empty() && !options_.constraint.next) sequence.expected = expected_[number].ids;
      room -= sequence.guesses = guesses_for(sequence, room);
    }
  }

  void note_read(const Sequence& sequence) {
    queue_.note_read(sequence.number, sequence.cache);
    can_take_back_ = can_take_back_ || (reuses_ && can_be_cut(*sequence.cache));
  }

  /// Sequences that allow the same ids share a product, and a lone id needs none.
  [[nodiscard]] std::vector<std::int64_t> draw_allowed(const at::Tensor& hidden,
                                                       std::span<Sampler* const> samplers) const {
    std::map<std::vector<std::int64_t>, std::vector<std::int64_t>> rows_by_allowed;
    for (std::int64_t row = 0; const auto& sequence : active_)
      rows_by_allowed[allowed_after(job_, sequence.number, sequence.result.ids)].push_back(row++);
    std::vector<std::int64_t> ids(active_.size());
    for (const auto& [allowed, rows] : rows_by_allowed) {
      std::vector<std::int64_t> drawn(rows.size());
      if (allowed.size() > 1) {
        std::vector<Sampler*> own;
        for (const auto row : rows) own.push_back(samplers[row]);
        const auto states = hidden.index_select(0, detail::upload(rows, hidden.device()));
        drawn = Sampler::draw_each(own, logits_among(model_, states, allowed, options_.adapter), model_.ops());
      }
      for (std::size_t i = 0; i < rows.size(); ++i) ids[rows[i]] = allowed[drawn[i]];
    }
    return ids;
  }

  [[nodiscard]] std::vector<std::int64_t> draw_next() {
    std::vector<Sampler*> samplers;
    std::vector<UnreadText> texts;
    for (auto& sequence : active_) {
      samplers.insert(samplers.end(), 1 + sequence.guesses, &sequence.sampler);
      texts.push_back({sequence.prompt, sequence.result.ids, *sequence.cache, sequence.copied,
                       sequence.expected.first(sequence.guesses)});
    }
    const auto hidden = read_news(job_, texts, reads_alone_);
    const detail::ProductChoice choice(model_.precision(), detail::Products::as_for_one);
    if (options_.constraint.next) return draw_allowed(hidden, samplers);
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
      if (sequence.extend(id, job_)) return true;
      if (!follows) break;
    }
    if (sequence.guesses > 0) cut_cache(*sequence.cache, sequence.length() - 1);
    return false;
  }

  const GenerationJob& job_;
  const Decoder& model_ = job_.model;
  const GenerateOptions& options_ = job_.options;
  const BatchOptions& batching_ = job_.batching;
  std::span<const ExpectedReply> expected_;  ///< One for each prompt, or none.
  bool reads_alone_;                         ///< No prompt joins the common pass.
  bool reuses_;                              ///< A token's keys are the same in every text that begins alike.
  LastText* last_text_;
  std::int64_t reach_ = shortest_reach(model_.config());
  bool can_take_back_ = false;  ///< Only a cache shows whether the model has additions with a state.
  std::int64_t followed_ = 16;  ///< Expected ids that came, and those that did not. The first few are taken on trust.
  std::int64_t departed_ = 1;
  PromptQueue queue_;
  std::vector<std::uint64_t> seeds_;
  std::vector<Generation> results_;
  std::list<Sequence> active_;
};

}  // namespace

std::vector<Generation> draw_replies(const GenerationJob& job, std::span<const ExpectedReply> expected) {
  return BatchWriter(job, expected).run();
}

}  // namespace tokengraft
