#include "generate/beam_search.h"

#include <chrono>
#include <cmath>
#include <limits>
#include <list>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "tokengraft/core/detail/product_choice.h"
#include "tokengraft/core/detail/softmax_loss.h"
#include "tokengraft/core/detail/upload.h"
#include "tokengraft/core/error.h"
#include "tokengraft/core/sampling.h"

#include "generate/constraint.h"
#include "generate/prompt_queue.h"
#include "generate/reading.h"
#include "model/cache_cuts.h"

namespace tokengraft {
namespace {

constexpr std::int64_t kMaxBeams = 4096;

/// Fewer prompts than the batch size run at once if their beams' caches could outgrow this.
constexpr std::int64_t kBeamCacheBytes = std::int64_t{2} << 30;

/// The most that so many more tokens add to a cache.
std::int64_t key_bytes(const Decoder& model, std::int64_t tokens) {
  std::int64_t numbers = 0;
  for (const auto& layer : model.config().layers) {
    const auto* attention = layer.if_attention();
    if (attention == nullptr) continue;
    const auto kept = attention->window > 0 ? std::min(tokens, attention->window) : tokens;
    numbers += 2 * kept * attention->kv_heads * attention->head_dim;
  }
  return numbers * static_cast<std::int64_t>(at::elementSize(model.dtype()));
}

struct OpenBeam {
  std::vector<std::int64_t> ids;
  float log_probability = 0;
  std::shared_ptr<KvCache> cache;
};

/// An open beam with one more id.
struct Extension {
  float log_probability;
  std::size_t beam;
  std::int64_t id;

  [[nodiscard]] bool precedes(const Extension& other) const {
    if (log_probability != other.log_probability) return log_probability > other.log_probability;
    return beam != other.beam ? beam < other.beam : id < other.id;
  }
};

/// The search for one prompt's replies. Its open beams are equally long, and in order.
struct PromptSearch {
  std::size_t number;
  std::int64_t copied;  ///< The prompt's tokens that its first cache began with.
  std::vector<OpenBeam> open;
  std::vector<Extension> extensions;  ///< Of the step under way.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// A row of a pass.
struct BeamRow {
  PromptSearch& search;
  std::size_t beam;
};

/// Follows transformers' `_beam_search`, but never fills a free place with a reply that is impossible.
class BeamSearcher {
 public:
  explicit BeamSearcher(const GenerationJob& job)
      : job_(job),
        beams_(*job.options.beams),
        reads_alone_(has_own_prefill(job)),
        queue_(job.prompts, !reads_alone_ && keeps_its_angles(job)),
        results_(job.prompts.size()) {}

  /// Prompts and beams have passes of their own, as attention is fastest where each text has one query.
  std::vector<Generation> run() && {
    const c10::InferenceMode inference;
    const detail::ProductChoice choice(job_.model.precision(), detail::Products::as_for_many);
    while (queue_.next() != nullptr || !active_.empty()) {
      auto started = start_prompts();
      advance(started.empty() ? active_ : started);
      active_.splice(active_.end(), started);
    }
    return std::move(results_);
  }

 private:
  /// As many as the batch and one pass have room for.
  std::list<PromptSearch> start_prompts() {
    const auto most = std::clamp<std::int64_t>(kBeamCacheBytes / beam_bytes_ / beams_.count, 1,  //
                                               job_.batching.batch_size);
    std::list<PromptSearch> started;
    for (auto room = kPrefillTokens; queue_.next() != nullptr && std::ssize(active_) + std::ssize(started) < most;
         queue_.pop()) {
      const auto& entry = *queue_.next();
      room -= std::ssize(job_.prompts[entry.prompt].ids) - entry.copied();
      if (room < 0 && !started.empty()) break;
      started.push_back({entry.prompt, entry.copied(), {OpenBeam{.cache = entry.first_cache()}}});
    }
    return started;
  }

  /// Takes each search one token further, and drops those that are over.
  void advance(std::list<PromptSearch>& searches) {
    std::vector<UnreadText> texts;
    std::vector<BeamRow> rows;
    for (auto& search : searches) {
      for (std::size_t i = 0; i < search.open.size(); ++i) {
        texts.push_back({job_.prompts[search.number], search.open[i].ids, *search.open[i].cache, search.copied});
        rows.push_back({search, i});
      }
    }
    std::span rest(rows);
    for (const auto& hidden :
         read_news(job_, texts, reads_alone_).tensor_split(at::divup(std::ssize(rows), kHeadRows))) {
      add_extensions(rest.first(hidden.size(0)), hidden);
      rest = rest.subspan(hidden.size(0));
    }
    for (auto search = searches.begin(); search != searches.end();) {
      if (search->open.front().ids.empty()) share_prompt(*search);
      search = step(*search) ? std::next(search) : searches.erase(search);
    }
  }

  /// A score is a probability over the whole vocabulary, so here the whole head runs, whatever is allowed.
  void add_extensions(std::span<const BeamRow> rows, const at::Tensor& hidden) const {
    const auto all = detail::log_softmax_in_place(job_.model.logits(hidden, {job_.options.adapter}));
    const auto width = all.size(1);
    std::vector<std::int64_t> places;  // In `all`, as if it were flat.
    if (job_.options.constraint.next) {
      for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
        const auto& [search, beam] = rows[row];
        for (const auto id : allowed_after(job_, search.number, search.open[beam].ids))
          places.push_back(row * width + id);
      }
    } else {
      const auto barred = detail::upload(job_.options.sampling.barred_ids, all.device());
      all.index_fill_(1, barred, -std::numeric_limits<float>::infinity());
      const auto best = std::get<1>(all.topk(std::min(beams_.count + std::ssize(job_.options.end_ids), width))).cpu();
      for (const auto id : std::span(best.const_data_ptr<std::int64_t>(), best.numel()))
        places.push_back(std::ssize(places) / best.size(1) * width + id);
    }
    const auto taken = all.take(detail::upload(places, all.device())).to(at::kCPU, at::kFloat);
    const float* value = taken.const_data_ptr<float>();
    for (const auto place : places) {
      const auto& [search, beam] = rows[place / width];
      const float sum = search.open[beam].log_probability + *value++;
      if (std::isnan(sum)) fail_logits();
      if (!std::isinf(sum)) search.extensions.push_back({sum, beam, place % width});
    }
  }

  /// The prompt's cache stays as it is, for its beams and for the prompts that begin alike.
  void share_prompt(PromptSearch& search) {
    auto& cache = search.open.front().cache;
    queue_.note_read(search.number, cache);
    beam_bytes_ = std::max<std::int64_t>(cache->bytes() + key_bytes(job_.model, job_.rooms[search.number].steps), 1);
    cache = std::make_shared<KvCache>(fork_cache(*cache, ForkedKeys::borrowed));
  }

  [[nodiscard]] double score_of(float log_probability, std::int64_t length) const {
    return log_probability / std::pow(static_cast<double>(length), beams_.length_penalty);
  }

  /// Adds the extensions that end to the result, and returns the best of the others.
  std::vector<Extension> sift(PromptSearch& search, std::vector<Beam>& ended) const {
    auto best = std::exchange(search.extensions, {});
    const auto kept = std::min(std::ssize(best), (1 + std::ssize(job_.options.end_ids)) * beams_.count);
    std::partial_sort(best.begin(), best.begin() + kept, best.end(), std::mem_fn(&Extension::precedes));
    const auto length = std::ssize(search.open.front().ids) + 1;
    const auto& room = job_.rooms[search.number];
    std::vector<Extension> going_on;
    for (std::int64_t rank = 0; rank < kept && std::ssize(going_on) < beams_.count; ++rank) {
      const auto& [log_probability, beam, id] = best[rank];
      const bool ends = job_.ends_at(id);
      if (!ends && length < room.steps) {
        going_on.push_back(best[rank]);
      } else if (rank < beams_.count) {
        ended.push_back(
            {search.open[beam].ids, score_of(log_probability, length), ends ? StopReason::end_id : room.stop});
        ended.back().ids.push_back(id);
      }
    }
    std::ranges::stable_sort(ended, std::greater(), &Beam::score);
    if (std::ssize(ended) > beams_.count) ended.resize(beams_.count);
    return going_on;
  }

  /// Returns whether the search goes on.
  bool step(PromptSearch& search) {
    auto& result = results_[search.number];
    const auto length = std::ssize(search.open.front().ids) + 1;
    const auto going_on = sift(search, result.beams);
    const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - search.start).count();
    if (length == 1) result.prompt_seconds = elapsed;
    result.decode_seconds = elapsed - result.prompt_seconds;

    const bool is_full = std::ssize(result.beams) == beams_.count;
    if (going_on.empty() || (is_full && (beams_.early_stopping || score_of(going_on.front().log_probability, length) <=
                                                                      result.beams.back().score))) {
      finish(search, result);
      return false;
    }
    // A beam's first child takes its cache.
    std::vector<bool> is_taken(search.open.size());
    std::vector<OpenBeam> children;
    for (const auto& [log_probability, beam, id] : going_on) {
      auto& child = children.emplace_back(search.open[beam]);
      child.ids.push_back(id);
      child.log_probability = log_probability;
      if (is_taken[beam]) child.cache = std::make_shared<KvCache>(fork_cache(*child.cache, ForkedKeys::copied));
      is_taken[beam] = true;
    }
    search.open = std::move(children);
    return true;
  }

  void finish(const PromptSearch& search, Generation& result) const {
    if (result.beams.empty()) fail_logits();
    result.ids = result.beams.front().ids;
    result.stop = result.beams.front().stop;
    result.cache_bytes = search.open.front().cache->bytes();
    if (job_.batching.on_result) job_.batching.on_result(search.number, result);
  }

  const GenerationJob& job_;
  const BeamOptions& beams_;
  bool reads_alone_;
  PromptQueue queue_;
  std::vector<Generation> results_;
  std::list<PromptSearch> active_;
  /// Of the last prompt that was read, with its longest reply. So the first is read alone.
  std::int64_t beam_bytes_ = kBeamCacheBytes;
};

}  // namespace

std::vector<Generation> search_beams(const GenerationJob& job) {
  const auto& beams = *job.options.beams;
  if (beams.count < 1 || beams.count > kMaxBeams)
    fail(ErrorKind::usage, "`beams` must be from 1 to ", kMaxBeams, ", not ", beams.count, ".");
  if (!(std::abs(beams.length_penalty) <= 10))
    fail(ErrorKind::usage, "`length_penalty` must be from -10 to 10, not ", beams.length_penalty, ".");
  if (job.options.on_token)
    fail(ErrorKind::usage, "A search may drop any token again, so `on_token` takes no `beams`.");
  if (std::ranges::count(job.rooms, 0, &ReplyRoom::steps) > 0)
    fail(ErrorKind::usage, "With `beams`, `steps` must be at least 1.");
  return BeamSearcher(job).run();
}

}  // namespace tokengraft
